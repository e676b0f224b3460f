"""The arm file: an arm's kinematic chain, and the names and units of its joint states."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from potvla.arms.chain import ChainJoint, read_urdf_chain
from potvla.errors import PotvlaError
from potvla.files import FieldError, StrictModel, describe_unknown, read_text, validate_model
from potvla.observation import Side
from potvla.plan.yaml_loader import YamlDocument

PRESETS = ("so101", "franka")


class GripperSettings(StrictModel):
    name: str
    open: float
    closed: float
    """The state's values for a fully open gripper, and for one that is closed on nothing."""
    action_name: str | None = None
    action_open: float | None = None
    action_closed: float | None = None
    """The same for the action, where they differ."""
    stall_margin: float = Field(0.03, gt=0, lt=1)
    """How far from both its target and ``closed`` a holding gripper is, as a fraction of its range."""
    stall_duration_s: float = Field(0.15, gt=0)
    """How long the gripper must stay there. It must exceed the delay between a command and the start of the motion."""

    @property
    def action_range(self) -> tuple[float, float]:
        return (
            self.open if self.action_open is None else self.action_open,
            self.closed if self.action_closed is None else self.action_closed,
        )

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.open == self.closed or len(set(self.action_range)) == 1:
            raise FieldError(("closed",), "expected different values for open and closed")
        return self


class ArmSettings(StrictModel):
    """The chain starts at the base frame, whose z axis is up."""

    chain: list[ChainJoint] = Field(min_length=1)
    grasp_point_m: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Where a held object sits, in the chain's last link."""
    angle_unit: Literal["rad", "deg"] = "rad"
    state_names: dict[str, str] = Field(default_factory=dict)
    """The state's name for each joint of the chain, where it differs."""
    gripper: GripperSettings
    side: Side = "right"
    """The hand slot that the arm occupies in the tokens."""


def load_arm(name: str, directory: Path) -> ArmSettings:
    """Load a preset, or an arm file relative to ``directory``."""
    path = Path(__file__).with_name(f"{name}.yaml") if name in PRESETS else directory / name
    if not path.suffix and not path.exists():
        raise PotvlaError(f"{describe_unknown('arm', name, PRESETS)}, or the path of an arm file")
    document = YamlDocument(read_text(path, 2**20), path)
    fields: Any = document.data
    if isinstance(fields, dict) and "urdf" in fields:
        if "link" not in fields:
            raise PotvlaError(f"{path}: link: this field is required with urdf")
        fields["chain"] = read_urdf_chain(path.parent / str(fields.pop("urdf")), str(fields.pop("link")))
    if isinstance(fields, dict) and "preset" in fields:
        if (preset := fields.pop("preset")) not in PRESETS:
            raise PotvlaError(f"{path}: {describe_unknown('preset', preset, PRESETS)}")
        fields = load_arm(preset, directory).model_dump() | fields
    return validate_model(ArmSettings, fields, path, document.find_line)
