"""Collected episodes, read into memory for training."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from potvla import tokens
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.policies import inputs

_KEYS = ("image", "state", *tokens.MODEL_KEYS, "action", "prompt", "subtask_types", "subtask_seconds")


@dataclass(frozen=True, eq=False)
class Demonstrations:
    arrays: dict[str, Array]
    """The network's inputs and ``action``, one row a sample."""
    vocabulary: list[str]
    seconds: dict[str, float]
    episodes: int

    def __len__(self) -> int:
        return len(self.arrays["action"])


def read_demonstrations(directories: Sequence[Path]) -> Demonstrations:
    episodes: list[dict[str, Array]] = []
    for directory in directories:
        paths = sorted(directory.glob("*.npz"))
        if not paths:
            raise PotvlaError(f"{directory}: expected episodes from `potvla collect`, found none")
        episodes += map(read_episode, paths)
    arrays = {key: np.concatenate([episode[key] for episode in episodes]) for key in _KEYS}
    prompts, which = np.unique(arrays.pop("prompt"), return_inverse=True)
    vocabulary = sorted({word for prompt in prompts for word in inputs.tokenize_prompt(prompt)})
    arrays["words"] = np.array([inputs.encode_prompt(prompt, vocabulary) for prompt in prompts])[which]
    # Padding has no effect, so unused slots and word positions are removed for speed.
    slots = arrays["object_token_mask"].any(axis=0)
    arrays |= {key: np.ascontiguousarray(arrays[key][:, slots]) for key in tokens.MODEL_KEYS}
    arrays["words"] = np.ascontiguousarray(arrays["words"][:, arrays["words"].any(axis=0)])
    timed, lengths = arrays.pop("subtask_types"), arrays.pop("subtask_seconds")
    seconds = {
        str(name): round(float(np.percentile(lengths[names == name], 99)), 2)
        for names in (np.array([prompt.split()[0] for prompt in timed]), timed)  # A prompt begins with its type.
        for name in np.unique(names)
    }
    return Demonstrations(arrays, vocabulary, seconds, len(episodes))


def read_episode(path: Path, keys: Sequence[str] = _KEYS) -> dict[str, Array]:
    try:
        with np.load(path) as stored:
            if stored["token_schema"] != tokens.SCHEMA:
                raise PotvlaError(f"{path}: token_schema: expected {tokens.SCHEMA}; collect it again")
            return {key: stored[key] for key in keys}
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise PotvlaError(f"{path}: expected an episode from `potvla collect`: {error}") from None
