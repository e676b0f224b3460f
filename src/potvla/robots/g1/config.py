"""Connection options for a G1. This module has no heavy imports, which keeps `--help` fast."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class G1Config:
    interface: str | None = None
    """The network interface that the robot is on, or lo for the twin. It has no default."""
    domain: int = 0
    """The DDS domain."""
    camera: str = "127.0.0.1:5556"
    """HOST:PORT of `potvla g1 camera`."""
    calibration: Path | None = None
    """From `potvla g1 calibrate`. By default, the camera is mounted as in Unitree's URDF."""
    profile: Path | None = None
    """The measurements of `potvla g1 doctor --move`. The default is g1-profile-INTERFACE.json."""
    left_hand: str | None = None
    """The finger order in the left hand's messages, such as thumb,middle,index. It overrides the profile."""
    right_hand: str | None = None
    """The same for the right hand."""
    height_control: bool = False
    """Send the policy's height commands to the robot. The profile must show that it follows them."""
