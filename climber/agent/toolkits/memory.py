"""`memory`: notes that last between runs, and are recalled by their meaning."""

import errno
import fcntl
import json
import os
from pathlib import Path

import msgspec
import numpy as np

from climber.agent import current
from climber.agent.settings import MemorySettings
from climber.agent.tools import Mistake, Tool
from climber.errors import ClimberError, SetupError
from climber.models import ModelError, embeddings
from climber.models.embeddings import Vectors
from climber.models.protocol import Message, Reply, Request
from climber.util.encoding import encoding_of, to_text
from climber.util.tables import read_rows
from climber.util.text import Json, digest, fold, storable

_LONGEST_NOTE = 2000  # characters
_MOST_RECALLED = 20
_BATCH = 100  # texts in one request to a provider
_WORDS = "words"  # stands in for the model's name where it cannot be had


class Memory(msgspec.Struct, omit_defaults=True):
    """One line of the file. A person may write one with only its text."""

    text: str
    source: str = (
        ""  # a hash of the text and the model that gave the vector, so that neither changes unnoticed
    )
    vector: bytes = b""  # of 16-bit floats


class MemoryTools:
    """In a rollout or a replay, what is remembered stays with the run, and the file is only read."""

    def __init__(self, folder: Path, settings: MemorySettings) -> None:
        self._path, self._model = folder / Path(settings.path).expanduser(), settings.model
        self._vectors: dict[str, Vectors] = {}

    @property
    def _unsaved(self) -> list[Json]:
        unsaved: list[Json] = current.kept().setdefault(f"memory {self._path.resolve()}", [])
        return unsaved

    def tools(self) -> list[Tool]:
        return [Tool(self.remember), Tool(self.recall, read_only=True)]

    def remember(self, text: str) -> str:
        """Keeps one fact for later runs. Word it so that it makes sense by itself."""
        if not 0 < len(text := storable(text).strip()) <= _LONGEST_NOTE:
            raise Mistake(f"Give one fact, in 1 to {_LONGEST_NOTE} characters.")
        if fold(text) in (fold(memory.text) for memory in self._memories()):
            return "That is remembered already."
        name, memory = self._embedder(), Memory(text)
        if name != _WORDS:
            memory = Memory(text, digest(text, name), self._embed([text])[0].astype("<f2").tobytes())
        if current.is_trial():
            self._unsaved.append(msgspec.to_builtins(memory))
        else:
            self._append(msgspec.to_builtins(memory))
        return "Remembered."

    def recall(self, query: str, count: int = 5) -> str:
        """Gives the remembered facts that are nearest in meaning to the query. Some may be unrelated."""
        if not query.strip():
            raise Mistake("Give a query that says what you want to know.")
        if not (memories := self._memories()):
            return "Nothing is remembered yet."
        name, query = self._embedder(), storable(query)[:_LONGEST_NOTE]
        for memory in memories:
            if memory.source == digest(memory.text, name):
                self._vectors.setdefault(memory.text, np.frombuffer(memory.vector, "<f2").astype(np.float32))
        texts = list(dict.fromkeys(memory.text for memory in reversed(memories)))  # of equals, the latest
        [wanted] = self._embed([query])
        if missing := [text for text in texts if len(self._vectors.get(text, ())) != len(wanted)]:
            self._vectors |= dict(zip(missing, self._embed(missing), strict=True))
        texts.sort(key=lambda text: -float(self._vectors[text] @ wanted))
        return "\n".join(f"- {text}" for text in texts[: min(max(count, 1), _MOST_RECALLED)])

    def _embedder(self) -> str:
        return self._model or (
            _WORDS if embeddings.best_likeness() is embeddings.BY_WORDS else embeddings.MODEL
        )

    def _embed(self, texts: list[str]) -> Vectors:
        if self._model is None:
            return embeddings.best_likeness().prose.vectors(texts)
        loop = current.caller()
        assert loop
        model, rows = loop.model.catalog.get(self._model, within=loop.model, embeds=True), []
        for start in range(0, len(texts), _BATCH):
            batch = tuple(Message("user", text[:_LONGEST_NOTE]) for text in texts[start : start + _BATCH])
            *_, reply = model.stream(Request("", batch, max_output_tokens=1))
            assert isinstance(reply, Reply)
            rows += json.loads(reply.text)
        if len(rows) != len(texts) or len(set(map(len, rows))) > 1:
            raise ModelError(f"{self._model} did not give one vector for each text.", "junk")
        return embeddings.unit(np.array(rows, dtype=np.float32))

    def _memories(self) -> list[Memory]:
        unsaved = msgspec.convert(self._unsaved, list[Memory])
        if not self._path.exists():
            return unsaved
        with self._path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            rows = read_rows(self._path, ("text",))
        memories = []
        for row in rows:
            try:
                memories.append(msgspec.convert(row.fields, Memory))
            except msgspec.ValidationError as error:
                raise SetupError(
                    f'{self._path}:{row.line}: {error}. Write a memory as {{"text": "..."}}.'
                ) from error
        return [*(memory for memory in memories if memory.text.strip()), *unsaved]

    def _append(self, fields: dict[str, str]) -> None:
        """In one write, under a lock, so that two runs at once lose nothing."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.seek(0)
                encoding = encoding_of(known := file.readall())  # A person may have saved it.
                if to_text(known).lstrip().startswith("["):
                    raise SetupError(f"{self._path} is one JSON array. Give it one object a line instead.")
                line = json.dumps(fields, ensure_ascii=encoding != "utf-8")
                gap = "\n" * bool(known and not known.endswith("\n".encode(encoding)))
                if file.write(data := f"{gap}{line}\n".encode(encoding)) != len(data):
                    file.truncate(len(known))
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            raise ClimberError(f"{self._path} cannot be written: {error.strerror}.") from error
