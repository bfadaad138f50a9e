-- At most one for each run. Its outcome is also written to internal.runs, so that every query has it.
CREATE TABLE internal.labels (
    run_id VARCHAR NOT NULL,
    outcome VARCHAR,
    note VARCHAR,
    position INTEGER,
    cluster_id VARCHAR,
    labelled_by VARCHAR NOT NULL,
    labelled_at TIMESTAMPTZ NOT NULL,
    -- The outcome that the run has without the label.
    trace_outcome VARCHAR NOT NULL,
    -- The judge's first verdict. It is never shown a label.
    judge_outcome VARCHAR,
    judge_model VARCHAR,
    -- The group of similar runs that it had in the label queue.
    queue_group VARCHAR
);

-- A person's title for a cluster, and the cluster that a person merged it into, which is itself not merged.
ALTER TABLE internal.clusters ADD COLUMN name VARCHAR;
ALTER TABLE internal.clusters ADD COLUMN merged_into VARCHAR;

CREATE VIEW labels AS
SELECT
    run_id, source_id, name AS agent, origin, l.outcome, note, position,
    coalesce(merged_into, cluster_id) AS cluster_id, labelled_by, labelled_at, trace_outcome, judge_outcome,
    judge_model
FROM internal.labels l JOIN internal.runs USING (run_id) JOIN internal.run_agents USING (run_id)
LEFT JOIN (SELECT id AS cluster_id, merged_into FROM internal.clusters) USING (cluster_id)
WHERE run_id NOT IN (SELECT run_id FROM internal.holdout_runs);

-- As before, but a model's word against a run is withdrawn once a person has passed it.
CREATE OR REPLACE VIEW internal.shown_findings AS
FROM internal.findings
WHERE kind NOT IN ('missing_call', 'extra_call', 'wrong_arguments', 'rule', 'judge', 'diagnosis')
    OR run_id IN (SELECT run_id FROM internal.analyzed WHERE outcome != 'pass');

-- As before, with names, merges and labels.
CREATE OR REPLACE VIEW internal.all_clusters AS
WITH counted AS (
    SELECT
        m.cluster_id AS id,
        CASE WHEN m.cluster_id != 'other' AND min(f.tool) = max(f.tool) THEN min(f.tool) END AS tool,
        count(*) AS runs,
        min(happened_at) FILTER (baseline) AS first_seen,
        max(happened_at) FILTER (baseline) AS last_seen,
        coalesce(bool_or(
            (v.failed AND outcome = 'unknown') OR f.kind = 'judge'
            OR (f.kind = 'diagnosis' AND m.cluster_id != 'other')
        ), false) AS is_judged
    FROM internal.members m
    LEFT JOIN internal.findings f USING (run_id, signature)
    LEFT JOIN internal.analyzed USING (run_id)
    LEFT JOIN internal.verdicts v USING (run_id)
    GROUP BY m.cluster_id
), relapses AS (
    -- The agent's runs that began after a fix, did not pass, and show the symptom, as their main finding or not.
    SELECT c.id, count(*) AS since_fix, count(*) FILTER (origin = 'ingest') AS in_production
    FROM (
        SELECT cluster_id AS id, run_id FROM internal.members
        UNION
        SELECT coalesce(merged_into, id), run_id FROM internal.clusters
        JOIN internal.symptoms ON cluster_id = coalesce(symptom, id) JOIN internal.findings USING (signature)
        WHERE fixed_at IS NOT NULL OR merged_into IS NOT NULL
    ) shown
    JOIN internal.clusters c USING (id)
    JOIN internal.analyzed a USING (run_id)
    WHERE baseline AND happened_at > c.fixed_at AND outcome != 'pass' AND a.agent IS NOT DISTINCT FROM c.agent
    GROUP BY c.id
)
SELECT
    id, coalesce(name, title, kind) AS title, kind, tool, runs,
    CASE
        WHEN muted_reason IS NOT NULL THEN 'muted'
        WHEN in_production >= 2 THEN 'back'
        WHEN since_fix - in_production >= 2 THEN 'open'  -- rollouts show that the fix did only part of the job
        WHEN fixed_at IS NOT NULL THEN 'fixed'
        WHEN epoch(now()) - epoch(created_at) < 86400 THEN 'new'
        ELSE 'open'
    END AS state,
    trend,
    kind NOT IN ('other', 'topic', 'infrastructure') AND muted_reason IS NULL
        AND (fixed_at IS NULL OR since_fix IS NOT NULL)
        AND (overruled OR kind = 'label' OR coalesce(fault, 'prompt') IN ('prompt', 'tool')) AS actionable,
    is_judged OR cause IS NOT NULL OR fault IS NOT NULL AS model_labelled,
    muted_reason, first_seen, last_seen, fixed_at, agent, cause, fault
FROM counted JOIN internal.clusters USING (id) LEFT JOIN relapses USING (id)
LEFT JOIN internal.trends USING (id) LEFT JOIN internal.cluster_causes USING (id);
