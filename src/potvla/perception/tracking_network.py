"""What ``VideoTracker`` needs from a network."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from potvla.geometry import Array

PixelBox = tuple[float, float, float, float]
"""Left, top, right and bottom."""
RECENT_MEMORY_COUNT = 2


class MaskPrediction(NamedTuple):
    logits: Array
    """Over the whole encoded image, at any resolution; positive on the object."""
    score: float
    """0 to 1; 0 if the object is not in the image."""
    token: Any = None
    """The decoder's output for this mask, which ``encode_predictions`` reads."""


class TrackingNetwork(Protocol):
    input_size: int
    """The side in pixels of the square to which an image is resized for tracking."""
    box_input_size: int
    point_input_size: int
    """The same, for an object's first mask, on which all later ones depend."""

    def encode_image(self, color: Array, size: int) -> Any:
        """Return the features of an RGB image (H, W, 3) resized to one of the three sizes."""

    def segment_prompt(
        self, features: Any, box: PixelBox | None, point: tuple[float, float] | None
    ) -> list[MaskPrediction]:
        """Return one mask for a box, or several for a point alone. Coordinates are fractions of the image."""

    def encode_mask(self, features: Any, mask: Array) -> Any:
        """Return the memory of a boolean ``mask`` of the encoded image, at any resolution."""

    def propagate_masks(self, features: Any, memories: Sequence[Sequence[Any]]) -> list[list[MaskPrediction]]:
        """Return each object's candidates, from its first memory and its last ``RECENT_MEMORY_COUNT``, oldest first."""

    def encode_predictions(self, features: Any, predictions: Sequence[MaskPrediction]) -> list[Any]:
        """Return the memory of each of the propagated masks."""
