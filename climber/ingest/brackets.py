"""Finds where JSON objects begin and end without decoding them, so that large files can be streamed."""

import numpy as np
from numpy.typing import NDArray

_QUOTE = ord('"')
_STRUCTURE = bytes(byte in b'"[]{}' for byte in range(256))


class Scanner:
    """Follows a stream of JSON, and finds the objects that are inside no other object."""

    def __init__(self) -> None:
        self.depth = 0  # of objects
        self.arrays = 0  # left open outside any object
        self._in_string = False
        self._escaped = False

    def edges(self, chunk: bytes) -> list[int]:
        """Offsets in this chunk: where an object begins, just past where it ends, and so on in turn."""
        places, brackets = self.brackets(chunk)
        change = (brackets == ord("{")).astype(np.int32) - (brackets == ord("}"))
        depths = np.cumsum(change) + self.depth
        # A stray closing brace must not hide every object after it.
        floor = np.minimum.accumulate(np.minimum(depths, 0))
        stray = np.diff(floor, prepend=0) < 0
        depths -= floor
        outside = brackets[(depths == 0) & (change == 0)]
        self.arrays += int((outside == ord("[")).sum() - (outside == ord("]")).sum())
        if len(depths):
            self.depth = int(depths[-1])
        ends = (change < 0) & (depths == 0) & ~stray
        edges: list[int] = (places + ends)[ends | ((change > 0) & (depths == 1))].tolist()
        return edges

    def brackets(self, chunk: bytes) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
        """The brackets that are outside strings, and their offsets."""
        plain = (b" " + chunk[1:] if self._escaped else chunk).replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
        places = np.flatnonzero(np.frombuffer(plain.translate(_STRUCTURE), np.bool_))
        marks = np.frombuffer(plain, np.uint8)[places]
        quotes = marks == _QUOTE
        in_string = np.logical_xor.accumulate(quotes) ^ self._in_string
        if len(marks):
            self._in_string = bool(in_string[-1])
        if chunk:  # Half a UTF-16 character decodes to nothing.
            self._escaped = plain.endswith(b"\\")
        kept = ~(quotes | in_string)
        return places[kept], marks[kept]


def nesting(record: bytes) -> int:
    brackets = Scanner().brackets(record)[1]
    opens = (brackets == ord("{")) | (brackets == ord("["))
    return int(np.cumsum(opens.astype(np.int8) * 2 - 1, dtype=np.int32).max(initial=0))
