"""Reading a JSON or YAML file that a user wrote."""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

from shoal.connection import ShoalError
from shoal.domain.problems import json_path
from shoal.domain.settings import MIB
from shoal.domain.values import Json

LARGEST_BYTES = 32 * MIB
"""Above any server's `limits.request_bytes`, with room for indentation and comments."""


def read_document(file: str | Path) -> Json:
    """`-` is standard input."""
    name = "standard input" if str(file) == "-" else str(file)
    try:
        with open(sys.stdin.fileno() if str(file) == "-" else file, "rb", closefd=str(file) != "-") as stream:
            content = stream.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise ShoalError(f"cannot read {name}: {error.strerror}") from None
    if len(content) > LARGEST_BYTES:
        raise ShoalError(f"{name} is larger than {LARGEST_BYTES} bytes")
    try:
        return parse_document(content.decode("utf-8-sig"), name)
    except UnicodeDecodeError as error:
        raise ShoalError(f"{name} is not UTF-8 text (at byte {error.start}); save it as UTF-8") from None


def parse_document(text: str, name: str) -> Json:
    """The name's ending tells the format; failing that, JSON opens with a bracket."""
    suffix = Path(name).suffix.lower()
    is_json = suffix == ".json" or (suffix not in (".yaml", ".yml") and re.match(r"\s*[{\[]", text))
    if not text.strip():
        raise ShoalError(f"{name} is empty")
    try:
        return _Checker(name).as_json(json.loads(text) if is_json else _load_yaml(text, name), ())
    except json.JSONDecodeError as error:
        raise ShoalError(f"{name}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from None
    except RecursionError:
        raise ShoalError(f"{name} nests too deep, or holds itself") from None
    except ValueError as error:
        raise ShoalError(f"{name}: {error}") from None


def _load_yaml(text: str, name: str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    class Constructor(SafeConstructor):
        """JSON has no dates, so they stay as they were typed."""

    Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark
        # The library's own text would quote the values, which may be secrets.
        problem = str(error.problem).partition(" with value ")[0]
        advice = "; put quotes around a value that starts with a reference" if "'@'" in problem else ""
        advice += "; the file has no-break spaces, which YAML takes as letters" if "\xa0" in text else ""
        raise ShoalError(f"{name}, line {mark.line + 1}, column {mark.column + 1}: {problem}{advice}") from None
    except (YAMLError, TypeError, KeyError) as error:
        raise ShoalError(f"{name} is not YAML: {str(error).splitlines()[0]}") from None


class _Checker:
    """Refuses what JSON cannot carry, and aliases that grow a small file into a huge one."""

    def __init__(self, name: str) -> None:
        self._name, self._size = name, 0

    def as_json(self, value: Any, path: tuple[str | int, ...]) -> Json:
        self._size += len(value.encode()) + 2 if type(value) is str else 2
        if self._size > LARGEST_BYTES:
            raise ShoalError(f"{self._name} grows past {LARGEST_BYTES} bytes when its aliases are written out")
        if type(value) is dict:
            return {self._key(key, path): self.as_json(inner, (*path, str(key))) for key, inner in value.items()}
        if type(value) is list:
            return [self.as_json(inner, (*path, place)) for place, inner in enumerate(value)]
        if value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
            return value
        raise ShoalError(f"{self._name}, {json_path('$', path)}: JSON has no such value; put quotes around it")

    def _key(self, key: Any, path: tuple[str | int, ...]) -> str:
        checked = self.as_json(key, path)
        return checked if type(checked) is str else json.dumps(checked)
