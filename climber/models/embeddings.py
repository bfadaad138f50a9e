"""Turns short texts into unit vectors: by meaning where a small model can be had, else by their words."""

import logging
import os
import re
import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from climber.util.text import one_line

Vectors = NDArray[np.float32]
T = TypeVar("T")

MODEL = "Xenova/all-MiniLM-L6-v2"

_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
REACH_SECONDS = 5
_DOWNLOAD_SECONDS = 90
_WORD_SLOTS = 4096
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_]+")  # Chinese and Japanese have no spaces
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|s|ly|e)$")
# Masked values, and the parties that nearly every message names, would make unrelated texts alike.
_NOISE = re.compile(r"<\w+>|\bthe (?:agent|assistant|model|user|customer)(?:'s)?\b", re.IGNORECASE)
_FILLER = re.compile(
    r"\b(?:an?|the|and|or|but|of|to|[io]n|at|by|for|from|with|as|is|are|was|were|be|been|being|its?|"
    r"this|that|they|their|them|s?he|his|her|has|have|had|do|does|did|s|t|which|who|when|than|then|so|"
    r"there|any)\b"
)
# Words that say that something is amiss, and not what.
_GENERAL = re.compile(
    r"no[tr]?|never|without|can(?:not)?|(?:c|w|sh)ould|must|may|will|only|too|such|found|find|exists?|"
    r"unknown|invalid|wrong|incorrect|errors?|fail(?:s|ed|ure)?|missing|expected|got|g[ia]ven?|instead|"
    r"rather|before|after|although|despite|us(?:e|ed|ing)|went|ma[dk]e|came|your?|all|some|(?:an)?other|"
    r"different|one|out|up|into|about|how|much|what|also|just|(?:un)?able|allowed|tool|occurred|reported"
)
_GENERAL_WEIGHT = 0.3
_WORDS_SHARE = 0.3  # of the likeness of two errors, since to the model all errors of one form read alike


@dataclass(frozen=True)
class Similarity:
    """A way to compare texts, and the mean cosine at which two groups of them are one."""

    vectors: Callable[[Sequence[str]], Vectors]
    least: float


@dataclass(frozen=True)
class Likeness:
    prose: Similarity  # for what a person or model wrote
    errors: Similarity  # for what a program wrote, where a small difference is another fault


def word_vectors(texts: Sequence[str]) -> Vectors:
    vectors = np.zeros((len(texts), _WORD_SLOTS), dtype=np.float32)
    for row, text in enumerate(texts):
        for slot, weight in map(_feature, _words(text)):
            vectors[row, slot] = weight
    return unit(vectors)


def has_subject(text: str) -> bool:
    """Whether a message says what it is about, as a bare "not found" does not."""
    return any(not _GENERAL.fullmatch(word) for word in _words(text))


def _words(text: str) -> list[str]:
    return _WORD.findall(_FILLER.sub(" ", _NOISE.sub(" ", text).casefold()))


@lru_cache(maxsize=20_000)
def _feature(word: str) -> tuple[int, float]:
    # The first five letters are a stem that is good enough, and in any language.
    slot = zlib.crc32(_ENDING.sub("", word)[:5].encode()) % _WORD_SLOTS
    return slot, _GENERAL_WEIGHT if _GENERAL.fullmatch(word) else 1.0


BY_WORDS = Likeness(prose=Similarity(word_vectors, 0.2), errors=Similarity(word_vectors, 0.38))


@cache
def best_likeness() -> Likeness:
    try:
        embed = _load_model()
    except Exception as error:  # the hub client, its HTTP library and ONNX Runtime share no base class
        logging.getLogger(__name__).warning(
            "Texts are compared by their words, not their meaning: %s could not be loaded (%s).",
            MODEL,
            one_line(str(error) or type(error).__name__),
        )
        return BY_WORDS

    def embedded(texts: Sequence[str]) -> Vectors:
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
            return np.stack(list(pool.map(embed, texts)))

    def blended(texts: Sequence[str]) -> Vectors:
        return np.hstack(
            [(1 - _WORDS_SHARE) ** 0.5 * embedded(texts), _WORDS_SHARE**0.5 * word_vectors(texts)]
        )

    return Likeness(prose=Similarity(embedded, 0.42), errors=Similarity(blended, 0.5))


def _load_model() -> Callable[[str], Vectors]:
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer_path, model_path = _model_files()
    builder = Tokenizer.from_file(tokenizer_path)
    builder.padding = None
    tokenizer = builder.compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options)

    # One text at a time: in a quantized model, a text's vector would depend on the rest of its batch.
    @lru_cache(maxsize=20_000)
    def embed(text: str) -> Vectors:
        ids = np.array([tokenizer.encode(_NOISE.sub("", text)).ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return unit(session.run(None, feed)[0][0].mean(axis=0))

    return embed


def _model_files() -> list[str]:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        return [hf_hub_download(MODEL, name, local_files_only=True) for name in _FILES]
    except FileNotFoundError:
        _within(REACH_SECONDS, lambda: get_hf_file_metadata(hf_hub_url(MODEL, _FILES[0])))
    logging.getLogger(__name__).warning("Downloading %s (23 MB), to compare texts by meaning.", MODEL)
    return _within(_DOWNLOAD_SECONDS, lambda: [hf_hub_download(MODEL, name) for name in _FILES])


def _within(seconds: float, work: Callable[[], T]) -> T:
    """The hub client retries for minutes, so it runs on a thread that is left behind if it is late."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result(seconds)


def unit(vectors: Vectors) -> Vectors:
    lengths = np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return np.asarray(vectors / lengths, dtype=np.float32)
