"""Assigns a directory's mask files to frames, and names their queries."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.importing.layout import ImageSequence, Key
from potvla.masks import convert_mask, is_label_image
from potvla.observation import Camera, Detection
from potvla.recording import images
from potvla.recording.schema import MAX_MASK_COUNT

_DEFAULT_QUERY = "object"


class MaskFile(NamedTuple):
    path: Path
    query: str | None
    """None if the name gives none, so that the file may be a label image."""


def assign_masks(
    sequences: list[ImageSequence],
    frame_keys: Collection[Key],
    object_ids: dict[int, list[int]],
    shared_words: set[str],
) -> dict[Key, list[MaskFile]]:
    """Return the masks of each frame. A mask's name has its frame's numbers, and may have an instance number.

    ``object_ids`` are BOP's. ``shared_words`` occur in the colour and depth paths too, so they are not a query.
    """
    if visible := [each for each in sequences if each.pattern.startswith("mask_visib/")]:
        sequences = visible  # BOP's mask/ also covers the occluded parts.
    masks, length = defaultdict[Key, list[MaskFile]](list), len(next(iter(frame_keys)))
    for sequence in filter(_is_mask_sequence, sequences):
        splits = [
            {path: (key[:length], key[length:]) for key, path in sequence.files.items()},
            {path: (key[len(key) - length :], key[: len(key) - length]) for key, path in sequence.files.items()},
        ]
        # The frame's number is on the side that covers more frames: 0001_mask_2.png or mask_2_0001.png.
        split = max(splits, key=lambda each: len({key for key, _ in each.values() if key in frame_keys}))
        if sequence.kind == "mask" and not any(key in frame_keys for key, _ in split.values()):
            raise PotvlaError(f"{sequence.pattern}: expected masks with the numbers of the colour or depth images")
        for path, (key, instance) in split.items():
            query = sequence.get_query(shared_words) or None
            if instance and not query:
                number, known_ids = int(instance[0]), object_ids.get(int(key[0]), []) if key else []
                query = f"{_DEFAULT_QUERY} {known_ids[number] if number < len(known_ids) else number}"
            masks[key].append(MaskFile(path, query))
    return masks


def read_detections(file: MaskFile, camera: Camera) -> Iterator[Detection]:
    """Yield a file's mask or, for a label image, the mask of each label. Empty masks are left out."""
    data, name = file.path.read_bytes(), str(file.path)
    values = images.decode_array(data, name) if data.startswith(images.NPY) else None
    if not file.query and (labels := _read_labels(data, name, values)) is not None:
        images.check_image_size(labels, camera, name)
        if len(numbers := np.unique(labels[labels > 0])) > MAX_MASK_COUNT:
            raise PotvlaError(f"{name}: expected at most {MAX_MASK_COUNT} labels, got {len(numbers)}")
        yield from (Detection(f"{_DEFAULT_QUERY} {number}", labels == number) for number in numbers)
        return
    mask = images.decode_mask(data, name) if values is None else convert_mask(values, name)
    if images.check_image_size(mask, camera, name).any():
        yield Detection(file.query or _DEFAULT_QUERY, mask)


def _read_labels(data: bytes, name: str, values: Array | None) -> Array | None:
    """Return an image of integer labels, or None for a black and white, soft, lossy or colour mask."""
    if images.is_palette_png(data):
        return images.read_palette_indices(data, name)
    if values is None and not data.startswith(images.PNG):
        return None
    values = images.decode_image(data, cv2.IMREAD_UNCHANGED, name) if values is None else values
    if values.ndim != 2 or values.dtype.kind not in "iu" or not is_label_image(values):
        return None
    return None if ((values == 0) | (values == np.iinfo(values.dtype).max)).all() else values


def _is_mask_sequence(sequence: ImageSequence) -> bool:
    """A sequence such as 0001_ball.png holds masks if its first image has two values at most."""
    if sequence.kind or not sequence.get_query():
        return sequence.kind == "mask"
    with suppress(PotvlaError):
        return len(np.unique(images.decode_array(next(iter(sequence.files.values())).read_bytes(), ""))) <= 2
    return False
