"""`climber analyze` and `climber clusters`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import click

from climber import analysis
from climber.analysis import labelling
from climber.cli.choices import scope_options
from climber.cli.output import json_option, note, print_json, print_table, say
from climber.config import Config, load_config
from climber.domain.finding import DIAGNOSIS, EDITABLE_FAULTS, OTHER, Cluster, Period
from climber.errors import DiskError, SetupError
from climber.models import Models
from climber.store import Store
from climber.store import clusters as stored
from climber.store.agent_names import names_by_cluster, require_agent
from climber.store.attempts import load_give_ups
from climber.store.cases import sync_cases
from climber.store.checks import kept_question
from climber.store.diagnoses import load_diagnoses
from climber.store.run_search import count_undated
from climber.store.scope import ALL_RUNS, Scope
from climber.store.trends import compare_periods
from climber.util.text import Json, counted, one_line, storable

_LISTED = 20  # clusters that `analyze` prints


@click.command()
@click.option(
    "--judge", is_flag=True, help="Have [analysis] judge diagnose failures, and read unscored runs."
)
@scope_options
@json_option
def analyze(judge: bool, scope: Scope, as_json: bool) -> None:
    """Find what went wrong in the stored runs, and cluster the failures."""
    config = load_config()
    store = Store(config.state)
    _list(store, scope, refresh(config, store, judge, scope), as_json, _LISTED)


@click.command()
@click.argument("cluster_id", metavar="[ID]", required=False)
@click.option("--mute", metavar="REASON", help="Write no edits for this cluster, and record why.")
@click.option("--unmute", is_flag=True, help="Undo --mute, or overrule a diagnosis that stops edits.")
@click.option("--rename", metavar="TITLE", help='Give it a title that lasts. "" gives it its own again.')
@click.option("--merge-into", metavar="ID", help="Make it part of that cluster, now and on later nights.")
@click.option("--unmerge", is_flag=True, help="Undo --merge-into.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=10, show_default=True, help="Runs to show.")
@scope_options
@json_option
def clusters(
    cluster_id: str | None,
    mute: str | None,
    unmute: bool,
    rename: str | None,
    merge_into: str | None,
    unmerge: bool,
    limit: int,
    scope: Scope,
    as_json: bool,
) -> None:
    """List the clusters, or show the one whose id starts with ID."""
    changes = mute is not None or unmute
    if changes and (cluster_id is None or (mute is not None and (unmute or not mute.strip()))):
        raise SetupError('Use `climber clusters ID --mute "REASON"` or `climber clusters ID --unmute`.')
    config = load_config()
    store = Store(config.state)
    if rename is not None or merge_into is not None or unmerge:
        cluster_id = _curate(config, store, cluster_id, rename, merge_into, unmerge)
    found = refresh(config, store, scope=scope, or_as_stored=True)
    if cluster_id is None:
        _list(store, scope, found, as_json, len(found))
        return
    cluster = choose(found, cluster_id, "" if scope == ALL_RUNS else " among these runs")
    if changes:
        with store.write() as connection:
            stored.mute(connection, cluster.id, mute and storable(mute))
            cluster = choose(stored.load_clusters(connection, scope), cluster.id)
    _show(store, scope, cluster, limit, as_json)


def _curate(
    config: Config, store: Store, name: str | None, title: str | None, into: str | None, unmerge: bool
) -> str:
    """Returns the id of the cluster to show."""
    if not name or into == "" or (unmerge and (title, into) != (None, None)):
        raise SetupError("Name the cluster, and give --unmerge alone: `climber clusters ID --merge-into ID`.")
    choose(refresh(config, store), name)
    with store.write() as connection:
        if unmerge:
            return labelling.unmerge_cluster(connection, name)
        if into:
            name = labelling.merge_clusters(connection, name, into)
        return name if title is None else labelling.rename_cluster(connection, config, name, title)


def refresh(
    config: Config, store: Store, judge: bool = False, scope: Scope = ALL_RUNS, *, or_as_stored: bool = False
) -> list[Cluster]:
    if not store.path.exists():
        return []
    sync_cases(config, store)
    try:
        analysis.analyze(config, store, models=Models(config.settings) if judge else None)
    except DiskError as error:
        if not or_as_stored:
            raise
        note(f"These are the clusters of the last analysis. {error}")
    with store.read() as connection:
        require_agent(connection, scope.agent)
        if undated := count_undated(connection, scope):
            note(f"The period leaves out {counted(undated, 'run')} with no time in the trace.")
        return stored.load_clusters(connection, scope)


def choose(found: Sequence[Cluster], prefix: str, among: str = "") -> Cluster:
    matches = [cluster for cluster in found if cluster.is_named_by(prefix)]
    if len(matches) != 1:
        problem = f"{len(matches)} clusters have" if matches else "No cluster has"
        raise SetupError(
            f'{problem} an id that starts with "{one_line(prefix)}"{among}. See `climber clusters`.'
        )
    return matches[0]


def _document(cluster: Cluster) -> dict[str, Json]:
    names = "id title agent runs cases kind tool state trend actionable model_labelled cause fault"
    names += " muted_reason examples merged"
    return {name: getattr(cluster, name) for name in names.split()}


def _title(cluster: Cluster) -> str:
    blame = "" if cluster.fault in (None, *EDITABLE_FAULTS) else f": the {cluster.fault} is at fault"
    return cluster.title + (f" (model-labelled{blame})" if cluster.model_labelled else "")


def _list(store: Store, scope: Scope, found: Sequence[Cluster], as_json: bool, most: int) -> None:
    with store.read() as connection:
        outcomes, agents = stored.count_outcomes(connection, scope), stored.count_agents(connection, scope)
        names = names_by_cluster(connection, scope)
    shares = {c.id: _share(c, agents) for c in found}
    if as_json:
        documents = [_document(c) | {"share": shares[c.id], "agents": names[c.id]} for c in found]
        print_json({"outcomes": outcomes, "clusters": documents})
        return
    if not any(outcomes.values()):
        none = "There are no runs to analyze. Read some with `climber ingest PATH`."
        ends = {"since": scope.since, "before": scope.until}
        period = " and ".join(f"{word} {end:%Y-%m-%d %H:%M %Z}" for word, end in ends.items() if end)
        say(f"There are no runs {period}." if period else none)
        return
    named = [cluster for cluster in found if cluster.id != OTHER]
    say(
        f"{counted(sum(outcomes.values()), 'run')}: {outcomes['fail']:,} failed, "
        f"{outcomes['pass']:,} passed, {outcomes['unknown']:,} of unknown outcome. "
        f"{counted(sum(cluster.runs for cluster in named), 'run')} in {counted(len(named), 'cluster')}."
    )
    if found:
        say()
        shown = [*named[:most], *found[len(named) :]]
        has_several = len(agents) > 1 or len({name for each in names.values() for name in each}) > 1
        columns = {
            "ID": [c.id for c in shown],
            **({"Agent": [_agents(names[c.id]) for c in shown]} if has_several else {}),
            "Runs": [f"{c.runs:,}" for c in shown],
            "Share": [f"{shares[c.id]:.1%}" for c in shown],
            "State": ["" if c.id == OTHER else c.state for c in shown],
            "Trend": [c.trend or "-" for c in shown],
            "Title": [_title(c) for c in shown],
        }
        print_table(list(columns), zip(*columns.values(), strict=True))
        say()
        if len(named) > most:
            say(f"`climber clusters` lists {len(named) - most:,} more.")
        say(f"See a cluster's runs with `climber clusters {found[0].id}`.")
    mostly_unknown = outcomes["unknown"] > outcomes["pass"] + outcomes["fail"]
    if mostly_unknown and not any(cluster.model_labelled for cluster in found):
        note("Most outcomes are unknown, so only visible faults are found. See `climber analyze --judge`.")


def _agents(names: Sequence[str]) -> str:
    return one_line(names[0], 40) + f" +{len(names) - 1}" * (len(names) > 1)


def _share(cluster: Cluster, agents: Mapping[str | None, int]) -> float:
    """Of its agent's runs. The catch-all may have several agents."""
    is_mixed = (cluster.id == OTHER and cluster.agent is None) or cluster.agent not in agents
    return cluster.runs / (sum(agents.values()) if is_mixed else agents[cluster.agent])


def _period(period: Period) -> str:
    days = " to ".join(str(day) for day in dict.fromkeys([period.first_day, period.last_day]))
    return f"{period.runs:,} of {counted(period.total, 'run')} ({days})"


def _show(store: Store, scope: Scope, cluster: Cluster, limit: int, as_json: bool) -> None:
    if cluster.id != OTHER and scope.agent is None:
        scope = scope._replace(agent=cluster.agent or "")
    with store.read() as connection:
        run_ids = stored.runs_of(connection, cluster.id, limit=limit, scope=scope)
        main = {found.run_id: found for found in stored.load_findings(connection, run_ids) if found.main}
        seen = stored.count_symptom(connection, cluster, scope)
        outcomes, agents = stored.count_outcomes(connection, scope), stored.count_agents(connection, scope)
        compared = compare_periods(connection, scope).get(cluster.id)
        check, diagnoses = kept_question(connection, cluster.id), load_diagnoses(connection, run_ids)
        no_edit = load_give_ups(connection).get(cluster.id)
    for run, found in main.items():
        if found.kind == DIAGNOSIS and (explanation := diagnoses[run].explanation):
            main[run] = replace(found, detail=explanation)
    rows = [
        (run, main[run].position, main[run].detail) if run in main else (run, None, None) for run in run_ids
    ]
    if as_json:
        findings = [dict(zip(("run_id", "position", "detail"), row, strict=True)) for row in rows]
        more = {"share": _share(cluster, agents), "periods": compared and asdict(compared), "seen_in": seen}
        print_json(
            {
                "clusters": [
                    _document(cluster) | more | {"check": check, "no_edit": no_edit, "findings": findings}
                ]
            }
        )
        return
    say(f"{cluster.id}  {_title(cluster)}")
    size = counted(cluster.runs, "run") + (f" of {one_line(cluster.agent)}" if cluster.agent else "")
    facts = [size, counted(cluster.cases, "distinct case"), cluster.state, cluster.trend]
    say(", ".join(filter(None, facts)) + (f": {cluster.muted_reason}" if cluster.muted_reason else ""))
    if cluster.id != OTHER:
        words = {"fail": "failed", "pass": "passed", "unknown": "of unknown outcome"}
        shares = [
            f"{seen[key]:,} of {outcomes[key]:,} {word}" for key, word in words.items() if outcomes[key]
        ]
        say(f"Runs with this symptom: {', '.join(shares)}.")
    if cluster.merged:
        say(f"Merged into it: {', '.join(cluster.merged)}.")
    if compared:
        say(f"It has {_period(compared.last)}, and had {_period(compared.before)}.")
    for label, text in {"Cause": cluster.cause, "At fault": cluster.fault, "Check": check}.items():
        if text:
            say(f"{label} (model-labelled): {text}")
    if not cluster.actionable and cluster.state != "muted" and cluster.fault not in (None, *EDITABLE_FAULTS):
        say(f"So it gets no edits. If that is wrong, run `climber clusters {cluster.id} --unmute`.")
    if no_edit:
        say(f"When it was last asked, the analyst wrote no edit. {no_edit}")
    say()
    print_table(
        ("Run", "Step", "What happened"), [(run, at, one_line(text or "", 200)) for run, at, text in rows]
    )
