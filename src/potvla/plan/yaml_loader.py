"""Loads YAML as lists, mappings and strings, with line numbers.

The schema converts numbers and booleans, so ``no``, ``007`` and ``2024-01-01`` can be names.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from potvla.errors import PotvlaError
from potvla.files import Location

MAX_VALUE_COUNT, MAX_DEPTH = 50_000, 32
_NULLS = ("", "~", "null", "Null", "NULL")
_TAGS = {None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "map", "seq"))}
_LINE = re.compile(r"^([ \t]*)(.*)", re.MULTILINE)
_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "'>'": "put '>' and '>=' in quotes",
    "indentation indicators": "put '>' and '>=' in quotes",
    "mapping values": "check the indentation, and put text that has ': ' in quotes",
}


class YamlDocument:
    def __init__(self, text: str, path: Path) -> None:
        self._path, self._count = path, 0
        self._lines: dict[tuple[str | int, ...], int] = {}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self.data: Any = None
        self._events = _events(text, path)
        for index, event in enumerate(e for e in self._events if isinstance(e, events.NodeEvent)):
            if not index:
                self.data = self._node(event, ())
            elif self._node(event, ()) is not None:
                raise self._error(event, "expected one YAML document in a file, with no --- between")

    def find_line(self, location: Location) -> int | None:
        """Return the line number of the deepest part of ``location`` that exists."""
        parts = (tuple(location[:depth]) for depth in range(len(location), 0, -1))
        return next((self._lines[part] for part in parts if part in self._lines), None)

    def _node(self, event: Any, location: tuple[str | int, ...]) -> Any:
        before, alias = self._count, isinstance(event, events.AliasEvent)
        if alias and event.anchor not in self._anchors:
            raise self._error(event, f"*{event.anchor} refers to no complete anchor above it")
        self._count += self._anchors[event.anchor][1] if alias else 1
        if self._count > MAX_VALUE_COUNT:
            raise self._error(event, f"larger than the limit of {MAX_VALUE_COUNT:,} keys and values")
        if len(location) > MAX_DEPTH:
            raise self._error(event, f"nested too deeply: the limit is {MAX_DEPTH} levels")
        if alias:
            return self._anchors[event.anchor][0]
        if event.tag not in _TAGS:
            raise self._error(event, f"unknown tag {event.tag!r:.60}; put text that begins with ! in quotes")
        value: Any
        if isinstance(event, events.ScalarEvent):
            value = None if event.value in _NULLS and not (event.style or event.tag) else _text(event.value)
        elif isinstance(event, events.SequenceStartEvent):
            value = [self._member(item, item, (*location, index)) for index, item in enumerate(self._children())]
        else:
            value = self._mapping(location)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _mapping(self, location: tuple[str | int, ...]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._children():
            if not isinstance(key := self._node(event, (*location, "")), str):
                raise self._error(event, "expected text as a key; put it in quotes")
            if key in mapping:
                raise self._error(event, f"duplicate key {key!r:.100}: line {self._lines[*location, key]} has it too")
            mapping[key] = self._member(event, next(self._events), (*location, key))
        merged = mapping.pop("<<", [])
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise PotvlaError(f"{self._path}:{self._lines[*location, '<<']}: expected mappings after <<")
            mapping |= {key: value for key, value in source.items() if key not in mapping}
        return mapping

    def _member(self, first: Any, value: Any, location: tuple[str | int, ...]) -> Any:
        self._lines[location] = first.start_mark.line + 1
        return self._node(value, location)

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _error(self, event: Any, message: str) -> PotvlaError:
        return PotvlaError(f"{self._path}:{event.start_mark.line + 1}: {message}")


def _events(text: str, path: Path) -> Iterator[Any]:
    # YAML allows tabs anywhere but in the indentation. The parser does not.
    spaced = _LINE.sub(lambda line: line[2] and line[1] + line[2].replace("\t", " "), text)
    try:
        yield from YAML(typ="safe", pure=True).parse(spaced)
    except MarkedYAMLError as error:
        mark, problem = error.problem_mark or error.context_mark, str(error.problem)[:200]
        hint = next((f"; {hint}" for cause, hint in _HINTS.items() if cause in problem), "")
        if "\xa0" in text:
            hint += "; the file has no-break spaces, which YAML does not take for spaces"
        raise PotvlaError(f"{path}:{mark.line + 1}: not valid YAML: {problem}{hint}") from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # It asserts the %YAML version.
        raise PotvlaError(f"{path}: not valid YAML: {error}") from None


def _text(value: str) -> str:
    """Combine the surrogate pairs with which JSON escapes characters beyond the basic plane."""
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
