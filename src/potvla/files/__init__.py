"""Reading, schema validation and atomic writing of files."""

from potvla.files.filesystem import (
    atomic_create,
    atomic_replace,
    lock_directory,
    read_text,
    resolve_within_directory,
    write_atomic,
)
from potvla.files.json_loader import load_json, read_json
from potvla.files.output_directory import (
    OutputDirectory,
    is_unfinished,
    open_output_directory,
    recover_directory,
    register_inputs,
)
from potvla.files.validation import (
    CaseInsensitiveChoice,
    FieldError,
    Location,
    StrictModel,
    describe_unknown,
    reject_duplicate_keys,
    validate_model,
)

__all__ = [
    "CaseInsensitiveChoice",
    "FieldError",
    "Location",
    "OutputDirectory",
    "StrictModel",
    "atomic_create",
    "atomic_replace",
    "describe_unknown",
    "is_unfinished",
    "load_json",
    "lock_directory",
    "open_output_directory",
    "read_json",
    "read_text",
    "recover_directory",
    "register_inputs",
    "reject_duplicate_keys",
    "resolve_within_directory",
    "validate_model",
    "write_atomic",
]
