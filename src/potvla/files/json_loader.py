"""Loads JSON files. Line numbers are computed only after an error, so valid files load at full speed."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from potvla.errors import PotvlaError
from potvla.files.filesystem import read_text
from potvla.files.validation import Location, validate_model

_SEPARATORS = re.compile(r"[\s,:]*")


class _RepeatedKey(Exception):
    pass


def _make_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _RepeatedKey
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_make_mapping)


def read_json(path: Path, limit: int = 2**24) -> Any:
    return _parse(read_text(path, limit), path)


def load_json[Model: BaseModel](model: type[Model], path: Path, limit: int) -> Model:
    """Read a JSON file and validate it against ``model``. An error names the line and field of each problem."""
    text = read_text(path, limit)
    return validate_model(model, _parse(text, path), path, partial(_find_line, text))


def _parse(text: str, path: Path) -> Any:
    try:
        try:
            return _DECODER.decode(text)
        except _RepeatedKey:
            key, offset = _find_duplicate_key(text, 0)
            raise json.JSONDecodeError(f"the key {key!r:.100} is given twice", text, offset) from None
    except json.JSONDecodeError as error:
        hint = "; write the \\ of a path as / or \\\\" * ("escape" in error.msg)
        raise PotvlaError(f"{path}:{error.lineno}: not valid JSON: {error.msg} (column {error.colno}){hint}") from None
    except (ValueError, RecursionError) as error:
        raise PotvlaError(f"{path}: not valid JSON: {error}") from None


def _iter_members(text: str, offset: int) -> Iterator[tuple[str | int, int, int]]:
    """Yield the key or index, the member offset and the value offset of each entry of the container at ``offset``."""
    opening = text[offset := _skip_separators(text, offset)]
    for index in count() if opening in "[{" else ():
        if text[start := _skip_separators(text, offset + (index == 0))] in "]}":
            return
        key, offset = _DECODER.raw_decode(text, start) if opening == "{" else (index, start)
        yield key, start, (offset := _skip_separators(text, offset))
        offset = _DECODER.raw_decode(text, offset)[1]


def _skip_separators(text: str, offset: int) -> int:
    return offset + len(found[0]) if (found := _SEPARATORS.match(text, offset)) else offset


def _find_duplicate_key(text: str, offset: int) -> tuple[str | int, int]:
    """Return the first duplicate key within the value at ``offset``, and that key's offset."""
    known_keys = set()
    try:
        for key, start, value in _iter_members(text, offset):
            if key in known_keys:
                return key, start
            known_keys.add(key)
            offset = value
    except _RepeatedKey:
        pass  # The duplicate is inside the value that was being skipped.
    return _find_duplicate_key(text, offset)


def _find_line(text: str, location: Location) -> int | None:
    """Return the line number of the deepest part of ``location`` that exists."""
    start, value = None, 0
    for part in location:
        if not (member := next((member for member in _iter_members(text, value) if member[0] == part), None)):
            break
        _, start, value = member
    return None if start is None else text.count("\n", 0, start) + 1
