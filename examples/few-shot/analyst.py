"""An analyst that needs no model: it adds a few of a cluster's failures, corrected, to examples.jsonl."""

import json
import sys
from pathlib import Path

EXAMPLES = Path("harness/examples.jsonl")
PER_EDIT = 2  # a small model leans towards the answer that it is shown most

brief = json.load(sys.stdin)
lines = [line for line in EXAMPLES.read_text("utf-8-sig").split("\n") if line.strip()]
known = [json.loads(line)["input"] for line in lines]
# A production run has no expected answer to correct it with.
new = [run for run in brief["failures"] if run["expected"] is not None and run["input"] not in known]
if new:
    for run in new[:PER_EDIT]:
        reply = json.dumps(run["expected"], ensure_ascii=False)  # as the schema makes the model write it
        lines.append(json.dumps({"input": run["input"], "output": reply}, ensure_ascii=False))
    EXAMPLES.write_text("\n".join(lines) + "\n", "utf-8")
    title = f"Add corrected examples of {json.dumps(new[0]['expected'])}"
    print(json.dumps({"title": title, "rationale": "A small model follows examples better than rules."}))
