"""The ``potvla`` command. Exit 0: done. 1: ran, not done. 2: bad input or set-up."""

import json
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from keyword import iskeyword
from types import ModuleType

from potvla.cli.arguments import parse_arguments
from potvla.cli.options import CommonOptions
from potvla.cli.output import CommandResult, escape_control_characters, log_to_stderr, print_status
from potvla.errors import PotvlaError, needs_extra

_EXTRA_BY_COMMAND = {
    **dict.fromkeys(("demo", "run", "bench", "collect"), "sim"),
    **dict.fromkeys(("doctor", "calibrate", "record", "release", "twin"), "g1"),
    "annotate": "data",
    "camera": "remote",
    "serve": "sim,remote",
    "train": "train",
    "view": "view",
}
"""The extra that each command's module needs. An option that needs another checks for it where it is used."""


def main(argv: list[str] | None = None) -> int:
    """Run a command and return its exit code. Only that command's module is imported."""
    command = parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        with log_to_stderr():
            result: CommandResult = _import_command(command).run_command(command)
    except (PotvlaError, OSError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print_status(f"potvla: {message}")
        result = CommandResult({"error": message}, "", 2)
    except KeyboardInterrupt:
        print_status("potvla: interrupted")
        result = CommandResult({"error": "interrupted"}, "", 130)
    if command.json or result.text:
        _print(json.dumps(result.data, allow_nan=False) if command.json else escape_control_characters(result.text))
    return result.code


def _import_command(command: CommonOptions) -> ModuleType:
    package, name = type(command).__module__.rpartition(".")[0], type(command).__name__.lower()
    with needs_extra(_EXTRA_BY_COMMAND[name]) if name in _EXTRA_BY_COMMAND else nullcontext():
        return import_module(f"{package}.{name}{'_' * iskeyword(name)}")


def _print(text: str) -> None:
    """Print ``text``, tolerating characters that the terminal cannot encode and a closed pipe."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    sys.exit(main())
