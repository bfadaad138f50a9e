-- The agent of a run whose trace names none. A name that a person gave is also written to internal.runs, and
-- is kept here for the run's later versions. One that was taken from a file's name only labels the run:
-- analysis goes on treating all such runs as one agent, so renaming a file never splits or merges a cluster.
CREATE TABLE internal.agent_names (run_id VARCHAR NOT NULL, name VARCHAR NOT NULL, given BOOLEAN NOT NULL);

-- `name` is how each run's agent is shown and chosen, and is never null. `own_name` is what analysis goes by.
CREATE VIEW internal.run_agents AS
SELECT run_id, coalesce(own_name, name, format) AS name, own_name
FROM (
    SELECT
        run_id, format,
        if(origin = 'rollout', (SELECT min(agent) FROM internal.analyzed WHERE origin = 'rollout'), nullif(agent, ''))
            AS own_name
    FROM internal.runs
) LEFT JOIN internal.agent_names USING (run_id);

CREATE OR REPLACE VIEW runs AS
SELECT
    * EXCLUDE (input_is_json, output_is_json, own_outcome, own_score, own_feedback, input_keys, fallback)
        REPLACE (coalesce(agent, fallback) AS agent),
    CASE
        WHEN run_id IN (SELECT run_id FROM internal.holdout_runs) THEN 'holdout'
        WHEN case_id IN (SELECT case_id FROM internal.cases) THEN 'dev'
        WHEN run_id IN (SELECT run_id FROM internal.run_sides) AND EXISTS (FROM internal.run_sides WHERE sealed)
            THEN 'dev'
    END AS split
FROM internal.runs LEFT JOIN (SELECT run_id, name AS fallback FROM internal.agent_names) USING (run_id);
