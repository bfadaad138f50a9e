"""The search's thresholds, with the reason for each. docs/search.md gives the method.

They decide only where rollouts go. No verdict depends on them.
"""

# The budget
SETTINGS_SHARE = 0.5  # kept back from edits where [search] names settings: neither is known to gain more
MIN_ROLLOUTS_FOR_AN_EDIT = 12  # with fewer left, a screen might not finish
MAX_UNTESTED_FIXES = 3  # a night. No case can show that they help, so each is mostly risk

# Samples
FIRST_SAMPLE_SHARE = 0.15  # of the budget: enough to find the large clusters
SAMPLE_CASES = 16  # at a time. Fewer would rarely show one cluster twice
RECURRENCES_FOR_DETERMINISM = 16  # an agent that flips one run in six would have shown it, 19 times in 20

# Clusters
CLEAR_LEAD = 2  # of reruns on the base that show a symptom over those that pass, or the reverse
ENOUGH_CLEAR_RUNS = 4  # in a row, to take it that a symptom is gone. A lasting one does that 1 time in 16
WORTH_OF_SAMPLING = 0.05  # the gain that a dear cluster must promise, to go before cases that have not run
MAX_HIDING_FACTOR = 4  # by which a fault may be commoner than it looks, as a run may not need its step
ATTEMPTS_PER_VISIT = 6  # at a cure, before an edit that only helps is taken
RUNS_SHOWN = 12  # the most failures, and the most passes, that an analyst is offered

# Screens
SURE = 0.8  # the probability from which a belief is acted on. Later rollouts can still overturn it
SURE_TO_HELP = 0.9  # before an edit is kept, since a useless one may still do harm
UNLIKELY = 0.2  # the probability below which a set of edits is not worth another rollout
MAX_POOL = 8  # of a cluster's earlier edits, in combination. The hypotheses grow with its fourth power
MAX_SCREEN_ROLLOUTS = 12  # edits that are still in doubt then mend little

# Batches of edits that teach by example
MIN_CASES_TO_SCREEN = 10  # unquoted ones. With fewer, such an edit mends too few of them to screen
MIN_BATCH_GAIN_PROBABILITY = 0.6  # low, since the harmful edits in a kept batch are taken out afterwards
MAX_COMBINATIONS = 3  # of a failed batch's edits, since each costs a pass over the dev cases
BATCH_STAGES, MIN_BATCH_STAGE_CASES = 4, 40  # chances to prune a batch. Fewer cases would prune by chance
MAX_FAILING_CASE_WEIGHT = 3.0  # of a case that stands in for quoted ones, so that one flip cannot decide

# Harm
TOLERATED_BROKEN_PER_MENDED = 0.3  # so little harm is not worth another attempt
MIN_BLAMED_CASES = 1.2  # above 1, since one flipped case is no veto
PROBES_AT_ONCE = 4  # reruns of failing cases. Few, since each result changes what to ask next
MAX_PROBES_PER_CASE = 14  # so that one flaky case cannot use up the budget
MIN_PROBE_INFORMATION = 0.0005  # a rerun that moves no probability by about 0.02 is not worth a rollout
MIN_SCORE_DROP = 0.15  # that counts as going badly although the case never passed
DOMINANT_FAILURE_SHARE = 0.6  # a cluster with more of the base's failures would hold an edit's harm too
MIN_GROWTH_Z = 2.5  # standard errors by which a cluster must grow with edits, since many are tested

# Workers
MIN_WORKERS_TO_WIDEN = 3  # a step. With two, that costs about 6% of a small night's gain
WIDE_WORKERS = 8  # from which a slow agent's steps overlap, or most workers would be idle
WORKERS_PER_STEP = 4  # for each screen or rerun. Each is on another version, and so starts another agent
# Idle workers sample ahead. Such a sample lacks the edits that come later, and so checks fewer of them.
RESERVED_FROM_SPARE, ROLLOUTS_PER_SPARE = 300, 10  # So it gets a tenth of what is left above this many.

# Settings
EXPLORATION_SHARE = 0.7  # the rest checks the best values on runs that did not choose them
TARGET_TRIALS = 12  # enough for the sampler to get past its random start
TRIAL_STAGES, MIN_TRIAL_CASES = 3, 9  # chances for the pruner to end a trial, with three cases for each
MAX_REPEATED_VALUES = 30  # in a row, before a small space counts as exhausted
MIN_SAVING = 0.05  # a smaller share of the cost is not worth a change

# The user's limits
COST_PAIRS = 10  # cost varies little between runs of a case, so a few pairs show it
REQUIRED_FAILURES = 2  # with no pass, before a required case counts as broken
