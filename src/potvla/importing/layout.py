"""Finds the colour, depth and mask sequences in a directory from the words and numbers in their file names."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from potvla.errors import PotvlaError
from potvla.recording.schema import MANIFEST

Key = tuple[Decimal, ...]
"""The numbers in a file's name. Sorting by them is the natural order."""

_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".npy", ".bmp", ".webp", ".pgm", ".ppm", ".exr"}
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_MAX_DIRECTORY_DEPTH = 3
_WORDS = {
    "color": {"color", "colour", "colors", "colours", "rgb", "rgbs", "bgr", "rgba"},
    "depth": {"depth", "depths", "depthmap", "depthmaps"},
    "mask": {"mask", "masks", "seg", "segmentation", "segmentations", "label", "labels"},
}
_GENERIC_WORDS = {"image", "images", "img", "imgs", "frame", "frames", "gray", "jpegimages", "visib"}
_PREVIEW_WORDS = {"vis", "viz", "visualization", "colormap", "colorized", "colored", "preview", "confidence", "jet"}


@dataclass(frozen=True)
class ImageSequence:
    """Files of one subdirectory whose names differ only in their numbers."""

    pattern: str
    """The path relative to the source, with ``*`` for each number in the name."""
    files: dict[Key, Path]

    @cached_property
    def words(self) -> list[str]:
        return re.findall(r"[^\W\d_]+", self.pattern.rpartition(".")[0].lower())

    @property
    def kind(self) -> str | None:
        """``mask``, ``depth`` or ``color``, in that precedence; ``preview``; or None if the name does not say."""
        words = set(self.words)
        if words & _PREVIEW_WORDS and not words & _WORDS["mask"]:
            return "preview"
        if words & _WORDS["color"] and words & _WORDS["depth"] and not words & {"aligned", "registered", "to"}:
            # In rgb_depth/color_1.png, the last such word decides.
            last = [word for word in self.words if word in _WORDS["color"] | _WORDS["depth"]][-1]
            return "depth" if last in _WORDS["depth"] else "color"
        return next((kind for kind in ("mask", "depth", "color") if words & _WORDS[kind]), None)

    def get_query(self, shared_words: Collection[str] = ()) -> str:
        """Return the words that neither describe the kind of file nor are among ``shared_words``."""
        ignored = {*_WORDS["mask"], *_GENERIC_WORDS, *shared_words}
        return " ".join(word for word in self.words if word not in ignored)


def find_sequences(root: Path) -> list[ImageSequence]:
    """Skip hidden entries, and subdirectories that hold a recording."""
    groups = defaultdict[str, dict[Key, Path]](dict)
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        relative = Path(directory).relative_to(root)
        subdirectories[:] = [
            name
            for name in subdirectories
            if len(relative.parts) < _MAX_DIRECTORY_DEPTH
            and not name.startswith((".", "__MACOSX"))
            and not Path(directory, name, MANIFEST).exists()
        ]
        for path in (Path(directory, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() in _SUFFIXES:
                pattern = (relative / (_NUMBER.sub("*", path.stem) + path.suffix.lower())).as_posix()
                key = tuple(map(Decimal, _NUMBER.findall(path.stem)))
                if groups[pattern].setdefault(key, path) != path:
                    raise PotvlaError(f"{path}: it has the same number as {groups[pattern][key].name}")
    return [part for pattern, files in sorted(groups.items()) for part in _split_by_camera(pattern, files)]


def _split_by_camera(pattern: str, files: dict[Key, Path]) -> list[ImageSequence]:
    """In ``cam0_color_1.png``, the first number names a camera and is no part of the frame's key."""
    if not (match := re.search(r"cam(?:era)?[_-]?\*", pattern, re.IGNORECASE)) or pattern.count("*") < 2:
        return [ImageSequence(pattern, dict(sorted(files.items())))]
    position, cameras = pattern[: match.end()].count("*") - 1, defaultdict[str, dict[Key, Path]](dict)
    for key, path in sorted(files.items()):
        number = _NUMBER.findall(path.stem)[position]
        name = pattern[: match.end() - 1] + number + pattern[match.end() :]
        cameras[name][key[:position] + key[position + 1 :]] = path
    return [ImageSequence(*camera) for camera in cameras.items()]


def select_sequence(sequences: list[ImageSequence], kind: str, choice: str | None) -> ImageSequence:
    """Return the sequence of a kind. ``choice`` is a subdirectory, or a glob relative to the source."""
    if choice:
        choice = Path(choice).as_posix()
        candidates = [
            each for each in sequences if fnmatch(each.pattern, choice) or each.pattern.rpartition("/")[0] == choice
        ]
        candidates = [each for each in candidates if each.kind == kind] or candidates
    else:
        candidates = [each for each in sequences if each.kind == kind]
        if kind == "color" and not candidates:
            candidates = [each for each in sequences if not each.kind and not each.get_query()]
        candidates = [each for each in candidates if {"aligned", "registered"} & set(each.words)] or candidates
    if len(candidates) != 1:
        found = ", ".join(each.pattern for each in (candidates or sequences)[:20]) or "no image"
        raise PotvlaError(
            f"expected one sequence of {kind} images, such as {kind}/0001.png or {kind}_0001.png, or a choice by "
            f"--{kind} PATTERN; found {found}"
        )
    return candidates[0]
