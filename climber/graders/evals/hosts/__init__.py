"""Programs that keep one of the user's eval tools running, and serve its tests as a persistent agent would.

They run in the user's Python or Node, which may be older and need not have Climber installed. Each takes
its settings as one JSON argument, and answers two requests:

- `{"list": true}` gets an `output` with the `cases`, the suite's `files`, and how many tests were `skipped`.
- `{"case_id": ID}` runs that test, and gets `output`, `score` and `feedback`, with `messages` and `usage` if
  the tool records them. `raised` has the errors that ended the test, which may show a provider's outage.
  A test that skips itself gets `skipped`, its reason, in the place of a score.

`{"error": TEXT}` says that there is no result.
"""
