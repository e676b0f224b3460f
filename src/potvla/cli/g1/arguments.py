"""The options of ``potvla g1``."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import FlagCreatePairsOff, Positional

from potvla.cli.options import CommonOptions, G1Options


@dataclass(frozen=True, kw_only=True)
class Doctor(G1Options):
    """Diagnose the topics, the mode, the hands and the camera, with a fix for each fault."""

    move: FlagCreatePairsOff[bool] = False
    """Also move the arms and crouch by 4 cm, to measure and store the profile. Without it, nothing is published."""


@dataclass(frozen=True, kw_only=True)
class Calibrate(G1Options):
    """Calibrate the camera's pose on the torso, from a ball in the right hand."""

    out: Path = Path("calibration.json")
    move: FlagCreatePairsOff[bool] = False
    """Move the right arm through the views. Without it, move the arm yourself."""


@dataclass(frozen=True, kw_only=True)
class Record(G1Options):
    """Add one teleoperated episode to a LeRobot data set, with depth. It publishes nothing."""

    instruction: Positional[str]
    """The episode's instruction."""
    out: Path
    fps: int = 30
    seconds: float = 600.0
    """The maximum duration. Ctrl-C ends the episode earlier."""


@dataclass(frozen=True, kw_only=True)
class Release(G1Options):
    """Return control of the arms to the robot's own controller after a run."""

    move: FlagCreatePairsOff[bool] = False
    """Required, since the arms swing."""


@dataclass(frozen=True, kw_only=True)
class Camera(CommonOptions):
    """On the robot's computer: stream the RealSense's colour and aligned depth."""

    host: str = "127.0.0.1"
    """Any address but loopback needs a token in POTVLA_API_TOKEN."""
    port: int = 5556
    fps: int = 30
    replay: Path | None = None
    """A recording to stream in place of the camera."""


@dataclass(frozen=True, kw_only=True)
class Twin(CommonOptions):
    """Run the simulator as a G1 on loopback: its DDS topics, its camera, and masks."""

    scene: Positional[str] = "chip-box-to-basket"
    """A built-in task, or `calibration`."""
    seed: int = 0
    interface: str = "lo"
    domain: int = 0
    port: int = 5556
    """The camera server's port; 0 selects a free one."""
    width: int = 192
    """The image width in pixels."""
    camera_error: tuple[float, float] = (0.005, 0.5)
    """The camera's offset from its nominal mounting, in metres and degrees."""
    legs: bool = False
    """Use legged locomotion. Needs the `legs` extra."""
    faults: tuple[str, ...] = ()
    """Faults to start with, such as running or no-profile. An unknown name lists the valid ones."""


COMMANDS = (Doctor, Calibrate, Camera, Record, Release, Twin)
