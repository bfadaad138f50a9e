"""OpenAI's embeddings as a provider, so that they have the retries, caps and deadline of any model call."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from climber.models.openai_base import OpenAIBase
from climber.models.protocol import Reply, Request, Usage
from climber.util.text import Json


class OpenAIEmbeddings(OpenAIBase):
    """Each message of a request is one text. The reply's text is their vectors, as JSON."""

    path = "/embeddings"
    optional: ClassVar[dict[str, str]] = {}

    def _fields(self, request: Request) -> dict[str, Any]:
        return {"stream": None, "input": [message.text for message in request.messages]}

    def _assemble(self, events: Iterable[Json]) -> Iterator[Reply]:
        [answer] = events
        rows = sorted(answer["data"], key=lambda row: row["index"])
        vectors = [[float(number) for number in row["embedding"]] for row in rows]
        used = (answer.get("usage") or {}).get("prompt_tokens") or 0
        yield Reply(json.dumps(vectors), usage=Usage(int(used), 0))
