"""The data of the report's box editor, in which a user draws each object's ``box`` on the first frame."""

from typing import Any

from potvla.observation import Observation
from potvla.plan.schema import Plan
from potvla.report.camera_overlay import encode_data_url

_MAX_IMAGE_SIDE, _QUALITY = 1920, 85


def serialize_box_editor(plan: Plan, first_frame: Observation) -> dict[str, Any]:
    """Every key of every object is included, so that the editor's text can replace the task file's ``objects``."""
    return {
        "size": [first_frame.camera.width, first_frame.camera.height],
        "image": encode_data_url(first_frame.color, _MAX_IMAGE_SIDE, _QUALITY),
        "objects": [[name, spec.model_dump(mode="json", exclude_defaults=True)] for name, spec in plan.objects.items()],
    }
