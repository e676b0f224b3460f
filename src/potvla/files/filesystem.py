"""Size-limited reads, atomic writes and directory locks."""

import errno
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from potvla.errors import PotvlaError


@contextmanager
def atomic_replace(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces ``path`` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with attach_path_to_disk_error(path):
            yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_create(path: Path, advice: str) -> Iterator[Path]:
    """Like ``atomic_replace``, but raise if ``path`` exists on entry or on exit, or if another process creates it."""

    def check() -> None:
        if os.path.lexists(path):
            raise PotvlaError(f"{path}: it already exists, and will not be replaced; {advice}")

    check()
    with _hold_lock(path.with_name(f".{path.name}.lock"), path, 0), atomic_replace(path) as partial:
        partial.touch()  # Fail early if the directory is not writable.
        yield partial
        check()


def write_atomic(path: Path, content: bytes) -> None:
    with atomic_replace(path) as partial:
        partial.write_bytes(content)


@contextmanager
def lock_directory(directory: Path, timeout_s: float = 0) -> Iterator[None]:
    """Create and lock ``directory``, or raise if another process has the lock. A new one is removed if empty."""
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with _hold_lock(directory / ".potvla.lock", directory, timeout_s):
            yield
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()


@contextmanager
def _hold_lock(lock_path: Path, target: Path, timeout_s: float) -> Iterator[None]:
    from filelock import FileLock, Timeout  # Deferred, because it imports asyncio.

    try:
        lock = FileLock(lock_path, thread_local=False).acquire(timeout_s)
    except Timeout:
        raise PotvlaError(f"{target}: locked by another potvla process; wait for it to end") from None
    with lock:
        try:
            yield
        finally:
            # This is safe while the lock is held: filelock retries if the file that it locked has been unlinked.
            with suppress(OSError):
                lock_path.unlink()


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def attach_path_to_disk_error(path: Path) -> Iterator[None]:
    """Set ``path`` as the file name of a disk-full error, which otherwise has none."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            error.filename = str(path)
        raise


def read_text(path: Path, limit: int) -> str:
    """Read a UTF-8 file of at most ``limit`` bytes."""
    try:
        if path.stat().st_size > limit:
            raise PotvlaError(f"{path}: larger than the limit of {limit // 2**20} MB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PotvlaError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PotvlaError(f"{path}: expected text in UTF-8; save the file with that encoding") from None


def resolve_within_directory(directory: Path, name: str, error_prefix: str) -> Path:
    """Return ``directory / name``, or raise if ``name`` leads outside ``directory``."""
    relative = posixpath.normpath(name.replace("\\", "/"))
    if relative.startswith("/") or relative[1:3] == ":/" or relative.partition("/")[0] == "..":
        raise PotvlaError(f"{error_prefix}: expected a path inside the directory {directory}")
    return directory / relative
