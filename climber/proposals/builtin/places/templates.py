"""Keeps added text from being read as part of the template around it."""

import re

from climber.proposals.builtin.places.tree import Slot
from climber.proposals.guards.format_strings import is_format_string
from climber.proposals.guards.placeholders import placeholders


def inert(sentence: str, slot: Slot) -> str:
    """Escapes what the slot's kind of template would fill. Plain text keeps its braces."""
    if slot.is_format or is_format_string(slot.text):
        sentence = sentence.replace("{", "{{").replace("}", "}}")
    elif re.search(r"\{[{%]", slot.text) or any("{" in name for name in placeholders(sentence)):
        # Other templates have no escape in common, but none of them fills "{ name}".
        sentence = re.sub(r"\{(?=[{%#\w])", "{ ", sentence)
    if re.search(r"%\(\w+\)[sdr]|(?<![\w%])%[sd]\b", slot.text):
        sentence = sentence.replace("%", "%%")
    if re.search(r"\$\{?[A-Za-z_]\w+", slot.text):
        sentence = sentence.replace("$", "$$")
    return sentence
