"""Reads a list of records from YAML, as the JSON that a JavaScript tool would make of it."""

import json
import re
from collections.abc import Iterator

import yaml

from climber.errors import SetupError
from climber.util.text import Json, one_line, storable

_SCALARS = {
    "bool": "true|True|TRUE|false|False|FALSE",
    "null": "~|null|Null|NULL|",
    "int": r"-?(?:0|[1-9]\d{0,99})",
    "float": r"-?\d+\.\d+",
    "merge": "<<",
}
_MOST_GROWTH = 1000  # Aliases can make a small file stand for a vast one.


class _Loader(yaml.SafeLoader):
    """By YAML 1.1, which the library follows, the answer `no` would be false, and `10:30` would be 630."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{form})$")) for tag, form in _SCALARS.items()]
    }


def yaml_records(text: str, name: str) -> Iterator[tuple[int, Json]]:
    """The items of the file's list, or of the list under its `tests`, each with its line."""
    try:
        loader = _Loader(text)
        while loader.check_node() and (top := loader.get_node()):
            if isinstance(top, yaml.MappingNode):
                top = next((value for key, value in top.value if key.value == "tests"), top)
            for node in top.value if isinstance(top, yaml.SequenceNode) else [top]:
                if (record := loader.construct_document(node)) is not None:
                    yield node.start_mark.line + 1, _as_json(record, _MOST_GROWTH * len(text))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{name}:{mark.line + 1}" if mark else name
        cause = one_line(getattr(error, "problem", None) or str(error), 200)
        raise SetupError(
            f"{place}: not valid YAML: {cause}. Check the indentation and the quotes."
        ) from error


def _as_json(record: object, most: int) -> Json:
    parts = []
    for part in json.JSONEncoder(ensure_ascii=False, default=str).iterencode(record):
        parts.append(part)
        if (most := most - len(part)) < 0:
            raise ValueError("its aliases repeat too much")
    return json.loads(storable("".join(parts)))
