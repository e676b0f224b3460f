"""The protocol that every source of masks implements."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from potvla.observation import Detection, Observation


class PromptKind(StrEnum):
    """What a prompt's pixels mean to a segmenter that keeps state between frames."""

    INITIAL = "initial"
    """The first prompt of a video: discard any state of this name."""
    LOCATED = "located"
    """Depth shows the object at ``box`` in this frame, or the task file gives its position and no mask has moved it."""
    PREDICTED = "predicted"
    """``box`` is the object's last known position, if it has one in the image."""


class Prompt(NamedTuple):
    """One object to find. Pixels come from the memory or, in the first frame, from the task file."""

    name: str
    query: str
    box: tuple[float, float, float, float] | None = None
    point: tuple[float, float] | None = None
    kind: PromptKind = PromptKind.INITIAL


class Segmenter(Protocol):
    def segment(self, observation: Observation, prompts: Sequence[Prompt]) -> list[Detection]:
        """Return masks for the prompts' queries, in any order and any number. Calls come in order, but skip frames."""
