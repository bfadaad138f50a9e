-- The side of each ingested run, for a backtest. A row that is not sealed is for good: the run has been in
-- sight, so it can never be evidence.
CREATE TABLE internal.run_sides (run_id VARCHAR NOT NULL, sealed BOOLEAN NOT NULL);

-- Earlier versions recorded only the failures that an analyst was shown.
INSERT INTO internal.run_sides
SELECT run_id, false FROM internal.runs
WHERE origin = 'ingest' AND run_id IN (SELECT unnest((body -> 'runs')::VARCHAR[]) FROM internal.candidates);

-- A backtest's case has the id of its run, so the replies to a sealed run are withheld with it.
CREATE OR REPLACE VIEW internal.holdout_runs AS
SELECT run_id FROM internal.runs WHERE case_id IN (
    FROM internal.holdout_cases UNION ALL SELECT run_id FROM internal.run_sides WHERE sealed
)
UNION SELECT run_id FROM internal.run_sides WHERE sealed
UNION
SELECT run_id FROM (SELECT run_id, unnest(input_keys) AS input_key FROM internal.runs)
WHERE input_key IN (
    SELECT input_key FROM internal.holdout_keys
    UNION ALL SELECT unnest(from_json(getvariable('holdout_keys')::VARCHAR, '["VARCHAR"]'))
);

-- As before, but a backtest's reply is never analyzed: it is one step, and would read as a run that stops.
CREATE OR REPLACE VIEW internal.visible_runs AS
SELECT r.*, coalesce(o.on_base, true) AS baseline
FROM internal.runs r LEFT JOIN internal.rollouts o USING (run_id)
WHERE r.run_id NOT IN (SELECT run_id FROM internal.holdout_runs)
    AND (r.origin = 'ingest' OR (
        o.purpose NOT IN ('gate', 'check', 'control')
        AND r.outcome != 'unknown'
        AND [o.grader, o.method] = (
            SELECT arg_max([body ->> 'grader', coalesce(body ->> 'method', 'rollouts')], night)
            FROM internal.nights
            WHERE (body ->> 'kind') IN ('nightly', 'evaluate')
                AND (body ->> 'method') IS DISTINCT FROM 'backtest'
        )
    ));
