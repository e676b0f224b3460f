"""A serial kinematic chain: read from a URDF, and evaluated with NumPy alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self
from xml.etree import ElementTree

import numpy as np
from pydantic import model_validator
from scipy.spatial.transform import Rotation

from potvla.errors import PotvlaError
from potvla.files import FieldError, StrictModel, describe_unknown, read_text, validate_model
from potvla.geometry import Array, make_pose


class ChainJoint(StrictModel):
    """A joint in URDF's terms: its origin in the parent link, in metres and radians, and its axis."""

    name: str
    type: Literal["revolute", "continuous", "prismatic", "fixed"] = "revolute"
    xyz: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rpy: tuple[float, float, float] = (0.0, 0.0, 0.0)
    axis: tuple[float, float, float] = (0.0, 0.0, 1.0)

    @model_validator(mode="after")
    def _check_axis(self) -> Self:
        if self.type != "fixed" and not any(self.axis):
            raise FieldError(("axis",), "expected a vector that is not zero")
        return self


def read_urdf_chain(path: Path, link: str) -> list[ChainJoint]:
    """Return the joints from the URDF's root link to ``link``."""
    try:
        robot = ElementTree.fromstring(read_text(path, 2**24))
    except ElementTree.ParseError as error:
        raise PotvlaError(f"{path}: expected a URDF: {error}") from None
    joint_by_child = {_get_attribute(joint, "child", "link", ""): joint for joint in robot.findall("joint")}
    if link not in joint_by_child:
        raise PotvlaError(f"{path}: {describe_unknown('link', link, joint_by_child)}")
    chain = []
    while (joint := joint_by_child.pop(link, None)) is not None:
        fields = {
            "name": joint.get("name"),
            "type": joint.get("type"),
            "xyz": _get_attribute(joint, "origin", "xyz", "0 0 0").split(),
            "rpy": _get_attribute(joint, "origin", "rpy", "0 0 0").split(),
            "axis": _get_attribute(joint, "axis", "xyz", "1 0 0").split(),
        }
        chain.append(validate_model(ChainJoint, fields, f"{path}: joint {joint.get('name')}"))
        link = _get_attribute(joint, "parent", "link", "")
    return chain[::-1]


def _get_attribute(joint: ElementTree.Element, tag: str, name: str, default: str) -> str:
    element = joint.find(tag)
    return default if element is None else element.get(name, default)


class ForwardKinematics:
    def __init__(self, chain: Sequence[ChainJoint]) -> None:
        self._chain = chain
        self._origins = [make_pose(Rotation.from_euler("xyz", joint.rpy).as_matrix(), joint.xyz) for joint in chain]

    def compute_pose(self, positions: Array) -> Array:
        """Return ``T_root_tip`` for the positions of the joints that are not fixed, in radians or metres."""
        T_root_link, remaining = np.eye(4), iter(positions)
        for joint, T_parent_joint in zip(self._chain, self._origins, strict=True):
            T_root_link = T_root_link @ T_parent_joint
            if joint.type == "fixed":
                continue
            motion = next(remaining) * np.array(joint.axis) / np.linalg.norm(joint.axis)
            if joint.type == "prismatic":
                T_root_link = T_root_link @ make_pose(np.eye(3), motion)
            else:
                T_root_link = T_root_link @ make_pose(Rotation.from_rotvec(motion).as_matrix(), (0, 0, 0))
        return T_root_link
