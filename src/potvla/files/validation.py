"""Checks a file's data against a schema, with errors that name the file, the field and what was expected."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from potvla.errors import PotvlaError

Location = Sequence[str | int]
_MAX_ERROR_COUNT = 8


class FieldError(ValueError):
    """Raised by a validator to attribute an error to a nested field."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = tuple(location)


class StrictModel(BaseModel):
    """A frozen schema that rejects unknown keys, NaN, and booleans in other fields."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_booleans(cls, value: Any, info: Any) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name].annotation is not bool:
            raise ValueError(f"expected a number or text, not {str(value).lower()}")
        return value

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in keys:
                raise FieldError((str(key),), describe_unknown("key", key, keys))
        return data


@dataclass(frozen=True, eq=False)
class CaseInsensitiveChoice:
    """Annotates a field that takes one of ``valid``, in any letter case."""

    what: str
    valid: Iterable[str]

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], CoreSchema]) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        return {"type": "string", "enum": [str(word) for word in self.valid]}

    def _check(self, value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError(f"expected a {self.what}, one of: {', '.join(self.valid)}")
        if (word := value.strip().lower()) not in set(self.valid):
            raise ValueError(describe_unknown(self.what, value, self.valid))
        return word


def reject_duplicate_keys(mapping: Any) -> Any:
    """Reject keys that differ only in letter case or surrounding spaces."""
    keys = {key: str(key).strip().lower() for key in mapping} if isinstance(mapping, dict) else {}
    counts = Counter(keys.values())
    for key, word in reversed(keys.items()):
        if counts[word] > 1:
            raise FieldError((str(key),), f"{word!r} is given twice")
    return mapping


def describe_unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Format an error for an unknown name, with the closest match and the valid names."""
    names = list(valid)
    close = difflib.get_close_matches(str(name).lower()[:100], names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"unknown {what} {str(name)[:100]!r}.{hint} Expected one of: {', '.join(names[:30])}"


def validate_model[Model: BaseModel](
    model: type[Model], data: Any, path: Path | str, line_of: Callable[[Location], int | None] = lambda _: None
) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = error.errors(include_url=False)[:_MAX_ERROR_COUNT]
        raise PotvlaError("\n".join(_format_error(problem, path, line_of) for problem in problems)) from None


def _format_error(problem: ErrorDetails, path: Path | str, line_of: Callable[[Location], int | None]) -> str:
    cause = problem.get("ctx", {}).get("error")
    location = [part for part in (*problem["loc"], *getattr(cause, "location", ())) if part != "[key]"]
    if isinstance(cause, ValueError):
        message = str(cause)
    elif problem["type"] == "missing":
        message = "this field is required"
    else:
        given = problem["input"]
        shown = f", got {given!r:.60}" if isinstance(given, str | int | float) else ", got nothing" * (given is None)
        expected = "Input should be a mapping of keys to values" if problem["type"] == "model_type" else problem["msg"]
        expected = expected.partition(", unable to ")[0].replace("valid tuple", "list")
        message = expected.replace("Input should be", "expected") + shown
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    line = line_of(location)
    return ": ".join(part for part in (f"{path}:{line}" if line else str(path), field, message) if part)
