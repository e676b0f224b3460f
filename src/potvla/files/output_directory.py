"""Transactional output directories: a command's files replace the previous ones together, and only on success.

The directory may also hold the user's files, so it cannot be swapped as a whole. A commit is a journalled sequence of
renames: every old entry moves out before any new one moves in, and the next process completes an interrupted commit.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import Annotated

from pydantic import Field

from potvla.errors import PotvlaError
from potvla.files.filesystem import attach_path_to_disk_error, lock_directory, write_atomic
from potvla.files.json_loader import load_json, read_json
from potvla.files.validation import StrictModel

_HASH_FILE, _JOURNAL_FILE = ".potvla.json", ".potvla-commit.json"
_STAGING, _TRASH = ".potvla-staging", ".potvla-trash"
_UNFINISHED_HASH = ""
_SIZE_LIMIT = 2**28
_logger = logging.getLogger(__name__)

_EntryName = Annotated[str, Field(pattern=r"^\.?[^./\\:][^/\\:]*$")]


class _Journal(StrictModel):
    staging: _EntryName
    old_entries: dict[_EntryName, _EntryName]
    """The subdirectory that each old entry moves to."""
    new_entries: list[_EntryName]


class OutputDirectory:
    """An open transaction. The command writes its files and directories under ``staging_path``."""

    def __init__(
        self, path: Path, patterns: Sequence[str], derived: Sequence[str], is_owned: Callable[[Path], bool] | None
    ) -> None:
        self.path, self.staging_path = path, path / _STAGING
        self._patterns, self._derived, self._is_owned = patterns, derived, is_owned
        self._hashes = _read_hashes(path)

    def write_file(self, name: str, text: str) -> None:
        with attach_path_to_disk_error(self.path / name):
            write_atomic(self.staging_path / name, text.encode())

    def _list_entries(self, directory: Path, patterns: Iterable[str]) -> list[str]:
        names = sorted(entry.name for entry in directory.iterdir())
        return list(dict.fromkeys(name for pattern in patterns for name in names if fnmatchcase(name, pattern)))

    def _list_old_entries(self) -> list[str]:
        """Return the entries that a commit removes. Raise if one of them is foreign or was edited."""
        names = self._list_entries(self.path, self._patterns)
        for name in names:
            if self._hashes.get(name) != _UNFINISHED_HASH and not self._is_unmodified(name):
                raise PotvlaError(
                    f"{self.path / name}: potvla did not write this, or it has changed since, so it will not be "
                    "replaced; choose another --out"
                )
        derived = self._list_entries(self.path, self._derived)
        return names + [name for name in derived if name not in names and self._is_unmodified(name)]

    def _is_unmodified(self, name: str) -> bool:
        entry = self.path / name
        if entry.is_dir() and not any(entry.iterdir()):
            return True
        if name in self._hashes:
            return self._hashes[name] == _compute_hash(entry)
        return bool(self._is_owned and self._is_owned(entry))

    def _start_live_output(self, has_old_entries: bool) -> None:
        """Stage in a visible directory: ``path`` itself if there is nothing to replace."""
        self.staging_path = _create_unfinished_directory(self.path) if has_old_entries else self.path
        marks = dict.fromkeys(self._patterns, _UNFINISHED_HASH)
        _write_hashes(self.staging_path, marks if has_old_entries else self._hashes | marks)

    def _discard_live_output(self) -> None:
        if self.staging_path != self.path:
            shutil.rmtree(self.staging_path)
            return
        for name in self._list_entries(self.path, self._patterns):
            shutil.rmtree(self.path / name) if (self.path / name).is_dir() else (self.path / name).unlink()
        _write_hashes(self.path, self._hashes) if self._hashes else (self.path / _HASH_FILE).unlink()

    def _commit(self) -> None:
        new_entries = self._list_entries(self.staging_path, self._patterns)
        old_entries = [] if self.staging_path == self.path else self._list_old_entries()
        unfinished = [name for name in self._list_entries(self.path, "*") if self._hashes.get(name) == _UNFINISHED_HASH]
        if self._patterns[0] not in set(unfinished).intersection(old_entries):
            unfinished = [name for name in unfinished if name in old_entries]
        old_entries += [name for name in unfinished if name not in old_entries]
        hashes = {name: value for name, value in self._hashes.items() if name not in old_entries}
        _write_hashes(
            self.staging_path, hashes | {name: _compute_hash(self.staging_path / name) for name in new_entries}
        )
        if self.staging_path == self.path:
            return
        destinations = dict.fromkeys(old_entries, _TRASH)
        # An unfinished entry has no hash that would reveal an edit, so it is kept.
        if unfinished:
            archive = _create_unfinished_directory(self.path)
            _write_hashes(archive, dict.fromkeys(unfinished, _UNFINISHED_HASH))
            destinations |= dict.fromkeys(unfinished, archive.name)
            _logger.info("The unfinished output of an earlier command moves to %s", archive)
        (self.path / _TRASH).mkdir()
        journal = _Journal(
            staging=self.staging_path.name, old_entries=destinations, new_entries=[_HASH_FILE, *new_entries[::-1]]
        )
        write_atomic(self.path / _JOURNAL_FILE, journal.model_dump_json().encode())
        _apply_journal(self.path)


@contextmanager
def open_output_directory(
    path: Path,
    *patterns: str,
    derived: Sequence[str] = (),
    is_owned: Callable[[Path], bool] | None = None,
    resumable: bool = False,
    live: bool = False,
) -> Iterator[OutputDirectory]:
    """Lock ``path`` and yield a transaction, which commits if the block exits without an exception.

    Args:
        path: The output directory. It is created if it does not exist.
        patterns: Names or globs of the top-level entries that the command replaces. The first is installed last, so
            it should be the entry that readers open first.
        derived: Entries that describe the old output. A commit deletes those that the user has not edited.
        is_owned: Whether an entry without a stored hash may be replaced. By default it may not.
        resumable: Staged files survive a failure. The caller must check that they were made from the same inputs.
        live: The output cannot be reproduced, so it is kept after a failure and marked as unfinished: in ``path`` if
            that held no earlier output, otherwise in ``path/unfinished-N``. ``patterns`` must be plain names.

    Raises:
        PotvlaError: Another process holds the lock, or an entry to replace is foreign or was edited.
    """
    with lock_directory(path):
        _apply_journal(path)
        output = OutputDirectory(path, patterns, derived, is_owned)
        old_entries = output._list_old_entries()
        if resumable:
            output.staging_path = path / f"{_STAGING}-resumable"
        shutil.rmtree(path / _STAGING, ignore_errors=True)
        if live:
            output._start_live_output(bool(old_entries))
        output.staging_path.mkdir(exist_ok=True)
        try:
            with attach_path_to_disk_error(path):
                yield output
                output._commit()
        except BaseException:
            with suppress(OSError):
                _apply_journal(path)
                if live and (output.staging_path / patterns[0]).exists():
                    _logger.info("The unfinished output is kept in %s", output.staging_path)
                elif live:
                    output._discard_live_output()
                else:
                    output.staging_path.rmdir() if resumable else shutil.rmtree(output.staging_path)
            raise


def recover_directory(path: Path) -> None:
    """Complete a commit that was interrupted. A reader calls this before it opens an output directory."""
    if os.path.lexists(path / _JOURNAL_FILE):
        with lock_directory(path, timeout_s=10):
            _apply_journal(path)


def is_unfinished(path: Path) -> bool:
    """Return whether the entry ``path`` is live output whose command has failed, was killed or is still running."""
    return _read_hashes(path.parent).get(path.name) == _UNFINISHED_HASH


def register_inputs(directory: Path, digests: dict[str, str], description: str) -> None:
    """Store the digest of the inputs of each named entry that a command is about to write or resume.

    The caller holds the directory's lock. Raise if an entry exists and was made from other inputs.
    """
    hashes = _read_hashes(directory)
    for name, digest in digests.items():
        if not (directory / name).exists():
            hashes[f"inputs/{name}"] = digest
        elif hashes.get(f"inputs/{name}", digest) != digest:
            raise PotvlaError(f"{directory / name}: it was made with different {description}; choose another --out")
    _write_hashes(directory, hashes)


def _apply_journal(path: Path) -> None:
    """Perform the remaining renames of a commit, if there is one. This is idempotent."""
    if os.path.lexists(path / _JOURNAL_FILE):
        journal = load_json(_Journal, path / _JOURNAL_FILE, _SIZE_LIMIT)
        staging = path / journal.staging
        if any((path / name).is_symlink() for name in {journal.staging, *journal.old_entries.values()}):
            raise PotvlaError(f"{path / _JOURNAL_FILE}: expected directories, but it names a symbolic link")
        # The hash file is the first new entry, so it is staged for as long as old entries remain.
        if (staging / _HASH_FILE).exists():
            for name, destination in journal.old_entries.items():
                with suppress(FileNotFoundError):
                    (path / name).rename(path / destination / name)
        for name in journal.new_entries:
            with suppress(FileNotFoundError):
                (staging / name).replace(path / name)
        shutil.rmtree(staging, ignore_errors=True)
        (path / _JOURNAL_FILE).unlink()
    shutil.rmtree(path / _TRASH, ignore_errors=True)


def _create_unfinished_directory(path: Path) -> Path:
    directory = next(each for number in count(1) if not os.path.lexists(each := path / f"unfinished-{number}"))
    directory.mkdir()
    return directory


def _compute_hash(entry: Path) -> str:
    """Return the SHA-256 of a file, or of a directory's files in sorted order. An empty file contributes its name."""
    digest = hashlib.sha256()
    for file in sorted(entry.rglob("*")) if entry.is_dir() else [entry]:
        if file.is_file() and file.name != ".DS_Store":
            digest.update(file.read_bytes() or os.fsencode(file.name))
    return digest.hexdigest()


def _read_hashes(directory: Path) -> dict[str, str]:
    hashes = read_json(directory / _HASH_FILE, _SIZE_LIMIT) if (directory / _HASH_FILE).exists() else {}
    return hashes if isinstance(hashes, dict) else {}


def _write_hashes(directory: Path, hashes: dict[str, str]) -> None:
    write_atomic(directory / _HASH_FILE, json.dumps(hashes).encode())
