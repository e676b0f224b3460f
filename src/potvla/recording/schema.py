"""``recording.json``, format 1."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from potvla.errors import PotvlaError
from potvla.files import CaseInsensitiveChoice, FieldError, StrictModel, reject_duplicate_keys
from potvla.geometry import validate_pose
from potvla.observation import SIDES, Camera, Side

FORMAT = 1
MANIFEST = "recording.json"
SIZE_LIMIT, MAX_IMAGE_SIDE, MAX_MASK_COUNT = 512 * 2**20, 8192, 1000


def _check_nested_rows(matrix: Any) -> Any:
    if isinstance(matrix, list) and not any(isinstance(row, list) for row in matrix):
        raise ValueError("expected a 4 x 4 matrix, as a list of four rows")
    return matrix


def _check_rigid(rows: list[list[float]]) -> list[list[float]]:
    if [len(row) for row in rows] != [4] * 4:
        raise ValueError("expected a 4 x 4 matrix")
    validate_pose(rows)
    return rows


Pose = Annotated[list[list[float]], BeforeValidator(_check_nested_rows), AfterValidator(_check_rigid)]


class CameraEntry(StrictModel):
    width: int = Field(gt=0, le=MAX_IMAGE_SIDE)
    height: int = Field(gt=0, le=MAX_IMAGE_SIDE)
    fx: float = Field(gt=1)
    fy: float = Field(gt=1)
    cx: float
    cy: float
    depth_scale: float = Field(gt=0)

    @model_validator(mode="after")
    def _check_intrinsics(self) -> Self:
        try:
            self.to_camera()
        except PotvlaError as error:
            raise ValueError(str(error).removeprefix("camera: ")) from None
        return self

    def to_camera(self) -> Camera:
        return Camera(**self.model_dump())


class DetectionEntry(StrictModel):
    query: str
    mask: str
    score: float = Field(1.0, ge=0, le=1)


class HandEntry(StrictModel):
    T_base_hand: Pose
    holding: bool


class FrameEntry(StrictModel):
    t: float
    color: str
    depth: str
    T_base_cam: Pose
    T_world_base: Pose | None = None
    hands: Annotated[
        dict[Annotated[Side, CaseInsensitiveChoice("hand", SIDES)], HandEntry] | None,
        BeforeValidator(reject_duplicate_keys),
    ] = None
    detections: list[DetectionEntry] | None = Field(None, max_length=MAX_MASK_COUNT)
    joints: list[float] | None = None
    t_color: float | None = None
    t_pose: float | None = None
    fault: str | None = None
    camera_id: str | None = None
    camera: CameraEntry | None = None
    """The intrinsics of this ``camera_id``, where they differ from the top-level ones."""
    clock_reset: bool = False
    """The camera's clock stepped back at this frame, so ``t`` may be less than the previous one."""


class RecordingManifest(StrictModel):
    format: int
    camera: CameraEntry
    frames: list[FrameEntry] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _check_format(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("format", FORMAT) not in (FORMAT, str(FORMAT)):
            raise FieldError(("format",), f"expected {FORMAT}, got {data['format']!r:.20}; a newer potvla may read it")
        return data

    @model_validator(mode="after")
    def _check_monotonic_time(self) -> Self:
        timestamps: dict[str | None, float] = {}
        for index, frame in enumerate(self.frames):
            if frame.t < (previous := timestamps.get(frame.camera_id, frame.t)) and not frame.clock_reset:
                raise FieldError(("frames", index, "t"), f"time runs backwards: {frame.t} follows {previous}")
            timestamps[frame.camera_id] = frame.t
        return self

    @model_validator(mode="after")
    def _check_constant_intrinsics(self) -> Self:
        cameras: dict[str | None, CameraEntry] = {None: self.camera}
        for index, frame in enumerate(self.frames):
            if frame.camera and cameras.setdefault(frame.camera_id, frame.camera) != frame.camera:
                message = f"camera_id {frame.camera_id!r} has other intrinsics; give each camera its own camera_id"
                raise FieldError(("frames", index, "camera"), message)
        return self
