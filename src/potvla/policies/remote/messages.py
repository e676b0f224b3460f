"""Validates requests in GR00T's layout: (batch, time, ...) arrays by modality and key."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from potvla import tokens
from potvla.errors import PotvlaError
from potvla.files import StrictModel
from potvla.geometry import Array

VIDEO, INSTRUCTION, PROMPT = "ego_view", "annotation.human.task_description", "annotation.potvla.subtask"
_MAX_TEXT_LENGTH = 10_000


class PolicyLayout(StrictModel):
    """The keys that a policy reads and writes. ``state`` and ``action`` map a key to its channel names, in order."""

    cameras: list[str]
    state: dict[str, list[str]]
    action: dict[str, list[str]]
    language: str = INSTRUCTION


class ActionRequest(NamedTuple):
    """One observation, without the batch and time axes."""

    images: dict[str, Array]
    state: dict[str, Array]
    text: str
    tokens: tokens.Tokens | None


def parse_request(observation: Any, layout: PolicyLayout, uses_tokens: bool) -> ActionRequest:
    """Validate an untrusted ``observation`` message."""
    images = {key: _read_array(observation, ("video", key), (1, 1, None, None, 3))[0, 0] for key in layout.cameras}
    for key, image in images.items():
        if image.dtype != np.uint8 or image.size == 0:
            raise PotvlaError(f"observation.video.{key}: expected an image of uint8")
    state = {
        key: _read_array(observation, ("state", key), (1, 1, len(names)))[0, 0] for key, names in layout.state.items()
    }
    text = _get_nested(observation, ("language", layout.language))
    while isinstance(text, list) and len(text) == 1:
        text = text[0]
    if not isinstance(text, str) or len(text) > _MAX_TEXT_LENGTH:
        raise PotvlaError(f"observation.language: expected [[text]], of up to {_MAX_TEXT_LENGTH:,} characters")
    if not uses_tokens and isinstance(observation.get("extras"), dict) and "object_tokens" in observation["extras"]:
        raise PotvlaError("observation.extras.object_tokens: this checkpoint takes none, and would drop them")
    return ActionRequest(images, state, text, _read_tokens(observation) if uses_tokens else None)


def _read_tokens(observation: Any) -> tokens.Tokens:
    def part(name: str, *shape: int) -> Array:
        path = ("extras", "object_tokens", name)
        batch = (1,) * (np.ndim(_get_nested(observation, path)) - len(shape))
        return _read_array(observation, path, (*batch, *shape)).reshape(shape)

    features, mask = part("x_t_obj", tokens.SLOTS, tokens.FEATURES), part("token_mask", tokens.SLOTS)
    role_ids, metadata = part("role_ids", tokens.SLOTS), observation["extras"]["object_tokens"].get("metadata")
    if isinstance(metadata, dict) and metadata.get("schema", tokens.SCHEMA) != tokens.SCHEMA:
        raise PotvlaError(f"observation.extras.object_tokens.metadata.schema: expected {tokens.SCHEMA}")
    if not mask.any() or not np.isin(role_ids[mask != 0], list(tokens.ROLE_IDS.values())).all():
        raise PotvlaError("observation.extras.object_tokens: expected at least one slot in use, each with a role id")
    return tokens.Tokens(
        x_t_obj=features.astype(np.float32), token_mask=mask != 0, role_ids=role_ids.astype(np.int64), metadata={}
    )


def _get_nested(node: Any, path: Sequence[str]) -> Any:
    for key in path:
        if not isinstance(node, dict) or key not in node:
            raise PotvlaError(f"observation.{'.'.join(path)} is missing")
        node = node[key]
    return node


def _read_array(observation: Any, path: Sequence[str], shape: Sequence[int | None]) -> Array:
    array = _get_nested(observation, path)
    fits = isinstance(array, np.ndarray) and array.ndim == len(shape)
    if not fits or any(size not in (None, got) for size, got in zip(shape, array.shape, strict=True)):
        raise PotvlaError(f"observation.{'.'.join(path)}: expected an array of shape {tuple(shape)}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise PotvlaError(f"observation.{'.'.join(path)}: holds a NaN or an infinity")
    return array
