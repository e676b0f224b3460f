"""Parquet helpers: atomic writes, and read errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from potvla.errors import PotvlaError
from potvla.files import atomic_replace


@contextmanager
def convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise PotvlaError(f"{error.filename or path}: No such file or directory") from None
    except (pa.ArrowException, KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise PotvlaError(f"{path}: expected the layout of LeRobot v2.1 or v3: {error!r:.200}") from None


def write_table(path: Path, table: pa.Table) -> None:
    with atomic_replace(path) as partial:
        pq.write_table(table, partial)
