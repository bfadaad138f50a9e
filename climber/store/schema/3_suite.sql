-- A candidate's evidence also speaks of the holdout's own cases.
CREATE OR REPLACE VIEW candidates AS
SELECT
    id, created_at,
    (body ->> 'night')::INTEGER AS night,
    body ->> 'kind' AS kind,
    body ->> 'state' AS state,
    body ->> 'title' AS title,
    body ->> 'branch' AS branch,
    body ->> 'commit' AS "commit",
    body ->> 'base_commit' AS base_commit,
    body ->> 'cluster_id' AS cluster_id,
    body ->> 'rationale' AS rationale,
    body ->> 'reason' AS reason,
    (body ->> '$.evidence.gain')::DOUBLE AS gain,
    (body ->> '$.evidence.low')::DOUBLE AS low,
    (body ->> '$.evidence.high')::DOUBLE AS high,
    body ->> '$.evidence.verdict' AS verdict,
    (body ->> '$.evidence.suite.gain')::DOUBLE AS suite_gain,
    (body ->> '$.evidence.suite.low')::DOUBLE AS suite_low,
    (body ->> '$.evidence.suite.high')::DOUBLE AS suite_high,
    body ->> '$.evidence.suite.verdict' AS suite_verdict,
    CASE WHEN verdict IS NOT NULL THEN coalesce(body ->> '$.evidence.method', 'rollouts') END AS method
FROM internal.candidates;
