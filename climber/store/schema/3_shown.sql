-- What a model's call was sent, where that is not simply every earlier step and every tool. See `Step.shown`.
ALTER TABLE internal.steps ADD COLUMN shown VARCHAR;
CREATE OR REPLACE VIEW steps AS SELECT * EXCLUDE (shown) FROM internal.steps;
