"""Another tool's suite, in the place of the cases, the agent and the grader: pytest, promptfoo or Inspect."""

PACKAGES = {"pytest": "pytest", "inspect": "inspect-ai"}  # of the tools that pip installs
# What to do with a prompt that is written inside the suite.
HOW_TO_MOVE = {
    "pytest": "Move it to a file outside the tests, such as prompt.md, and read that where it stood",
    "promptfoo": "Move it to a file such as prompt.txt, and write `prompts: [file://prompt.txt]` there",
    "inspect": 'Move it to a file such as prompt.md, and write `system_message("prompt.md")` there',
}
