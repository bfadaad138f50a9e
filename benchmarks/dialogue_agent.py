"""The agent of dialogues.py: one call to a model, which must answer with a tool call.

Run as a program, it serves a night. OPENAI_BASE_URL, MODEL and OPENAI_API_KEY say which model it asks.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

Json = dict[str, Any]
Files = dict[str, str]

NAMES = ["prompt.md", "tools.json"]
TEMPERATURE = 0.3
TIMEOUT = 600  # seconds. A server on a CPU may take minutes to read a new prompt.


def request_for(files: Files, conversation: list[Json], seed: int) -> Json:
    return {
        "model": os.environ["MODEL"],
        "messages": [{"role": "system", "content": files["prompt.md"]}, *conversation],
        "tools": json.loads(files["tools.json"]),
        "tool_choice": "required",
        "temperature": TEMPERATURE,
        "seed": seed % 2**31,
        "max_tokens": 120,
    }


def send(request: Json) -> Json:
    """The model's message, and the tokens that it took."""
    url, key = f"{os.environ['OPENAI_BASE_URL']}/chat/completions", os.environ.get("OPENAI_API_KEY", "")
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    with urlopen(Request(url, json.dumps(request).encode(), headers), timeout=TIMEOUT) as response:
        reply = json.load(response)
    return {"message": reply["choices"][0]["message"], "usage": reply.get("usage")}


def transcript(request: Json, answer: Json) -> Json:
    return {
        "output": answer["message"].get("content") or "",
        "messages": [*request["messages"], answer["message"]],
        "tools": request["tools"],
        "usage": answer["usage"],
    }


def serve() -> None:
    files = {name: Path(name).read_text() for name in NAMES}
    for line in sys.stdin:
        asked = json.loads(line)
        request = request_for(files, asked["input"], asked["seed"])
        try:
            reply = transcript(request, send(request))
        except OSError as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve()
