"""Creates a segmenter by name, and imports its dependencies only then."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # The command line imports the names, and must not load NumPy.
    from potvla.perception.segmenter import Segmenter

SegmenterName = Literal["sam3", "sam2", "color"]


def create_segmenter(name: SegmenterName, model: str | None = None, detector_model: str | None = None) -> "Segmenter":
    """Each model is a directory of weights or a name on the Hugging Face Hub; None selects the default."""
    if name == "color":
        from potvla.perception.color_segmenter import ColorSegmenter

        return ColorSegmenter()
    from potvla.perception import sam

    return sam.Sam2(model, detector_model=detector_model) if name == "sam2" else sam.Sam3(model)
