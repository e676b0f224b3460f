"""Exceptions, and helpers for their messages."""

from collections.abc import Iterator
from contextlib import contextmanager


class PotvlaError(Exception):
    """Bad input or set-up. The message names the cause; the command line prints it and exits with 2."""


class SafetyStop(Exception):
    """A condition that forbids further motion. The executor stops the robot and ends the run as failed."""


@contextmanager
def prefix_errors(prefix: object) -> Iterator[None]:
    """Prepend ``prefix`` to the message of any ``PotvlaError``."""
    try:
        yield
    except PotvlaError as error:
        raise PotvlaError(f"{prefix}: {error}") from None


def get_install_command(extra: str) -> str:
    """Return the command that installs ``extra``. pip alone cannot build cyclonedds for ``g1``."""
    return "make install-g1" if extra == "g1" else f'pip install ".[{extra}]"'


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Converts a failed import to a ``PotvlaError``. ``extra`` may list several names, separated by commas."""
    try:
        yield
    except ModuleNotFoundError as error:
        fix = f"run {get_install_command(extra)} in a clone of potvla"
        raise PotvlaError(f"this needs the {extra} extra ({error.name or error} is missing): {fix}") from None
    except ImportError as error:
        raise PotvlaError(f"a package of the {extra} extra is installed but cannot be imported: {error}") from None
