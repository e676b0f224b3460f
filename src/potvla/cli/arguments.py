"""The commands and their options. This module has no heavy imports, which keeps `--help` fast."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro
from tyro.conf import FlagCreatePairsOff, Positional

from potvla.bench.names import Shift, Variant
from potvla.cli.g1 import arguments as g1
from potvla.cli.options import CommonOptions, G1Options, LanguageOptions, MonitorOptions, ViewerOptions
from potvla.learning.config import TrainingConfig
from potvla.perception.segmenter_factory import SegmenterName


@dataclass(frozen=True, kw_only=True)
class Demo(ViewerOptions, MonitorOptions):
    """Two balls into a basket, in simulation: one is moved mid-reach, one drops, and the robot recovers."""

    out: Path = Path("runs/demo")
    """The output directory, for report.html, the recording, task.yaml and monitor.json."""


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(MonitorOptions):
    task: Positional[str]
    """A built-in task's name, or a task file."""
    scene: str | None = None
    """A built-in task's scene, or a scene file. By default, one that has the task's objects."""
    policy: str | None = None
    """A checkpoint directory, groot://HOST:PORT or openpi://HOST:PORT. By default, the shipped checkpoint."""
    shift: Shift | None = None
    """A distribution shift from the training scenes."""
    legs: FlagCreatePairsOff[bool] = False
    """The robot balances and walks on its legs. Needs the `legs` extra."""
    seed: int = 0
    """The seed of the scene and the sensor noise."""
    segment: Literal["on-demand", "in-doubt", "every-frame"] = "on-demand"
    """When the segmenter runs: on demand (in-doubt is a synonym), or on every frame."""


@dataclass(frozen=True, kw_only=True)
class Run(LanguageOptions, G1Options, ViewerOptions, SimulationOptions):
    """Run one task. With a language model, it accepts an instruction, replans, and answers `ask` predicates."""

    task: Positional[str]
    """A built-in task's name, a task file, or an instruction."""
    variant: Variant = "full"
    """With or without object tokens and the verifier."""
    robot: Literal["sim", "g1"] = "sim"
    move: FlagCreatePairsOff[bool] = False
    """Enable motion of the G1. Without it, the run only prints its commands."""
    segmenter_model: str | None = None
    """On a G1, SAM 3's weights: a directory, or a name on the Hugging Face Hub."""
    out: Path | None = None
    """The output directory, for report.html, the recording, task.yaml and monitor.json."""


@dataclass(frozen=True, kw_only=True)
class Bench(SimulationOptions):
    """Count successes and wrong verdicts over simulated trials. An interrupted benchmark resumes."""

    task: Positional[str]
    """A built-in task, a task file, or a suite: paper, service, ablation, shifts, tabletop or all."""
    variant: Variant | None = None
    """By default full or, for the suite ablation, all four."""
    trials: int = 30
    """The number of trials per row, with seeds from --seed upwards."""
    ray: str | None = None
    """The address of a Ray cluster to run on. Needs the `ray` extra."""
    out: Path = Path("runs/bench")
    """The output directory, for bench.html."""


@dataclass(frozen=True, kw_only=True)
class Verify(MonitorOptions):
    """Verify a recording, or each episode of a LeRobot data set: is the task done, and if not, why?"""

    task: Positional[str]
    """A built-in task's name, or a task file. For a data set, also a directory with N.yaml for each task_index N."""
    recording: Positional[Path]
    """A directory with recording.json, a data set, or builtin:example for the packaged run of chip-box-to-basket."""
    out: Path | None = None
    """The output directory, for report.html and, with a segmenter, a copy of the recording with its masks."""
    segmenter: Literal["cached", "sam3", "sam2", "color"] = "cached"
    """The recording's cached masks; SAM 3 with each query; SAM 2.1, which follows each object from its box, its
    point, or a detection of its query; or the colour that each query names."""
    segment: Literal["on-demand", "every-frame"] | None = None
    """When the segmenter runs. By default, sam2 on every frame and the others on demand."""
    detector_model: str | None = None
    """For sam2, the OWLv2 or OWL-ViT weights that find objects with no box or point: a directory, or a Hub name."""
    model: str | None = None
    """The segmenter's weights: a directory, or a name on the Hugging Face Hub."""
    endpoint: str | None = None
    """For `ask` predicates: an OpenAI-compatible URL. A key is read from OPENAI_API_KEY."""
    ask_model: str | None = None
    """That endpoint's model."""
    noise_free_depth: FlagCreatePairsOff[bool] = False
    """The depth is simulated, so a repeated image is not a frozen camera. Sets MonitorConfig.noise_free_depth."""
    calibration: Path | None = None
    """For a data set: the camera's intrinsics and pose, and the arm. By default, the data set's own."""
    write_scores: Annotated[str | None, tyro.conf.arg(metavar="REPO_ID")] = None
    """Add the score file scores/potvla.parquet to the data set. LeRobot reads it only under this repo_id."""
    write_subtasks: FlagCreatePairsOff[bool] = False
    """Add subtask annotations to the data set, in the column language_persistent."""


@dataclass(frozen=True, kw_only=True)
class View(MonitorOptions):
    """Show a run in 3D, in Rerun. Needs the `view` extra."""

    run: Positional[Path]
    """A run's --out directory, or a recording."""
    task: str | None = None
    """A built-in task's name, or a task file. By default, the directory's task.yaml."""
    save: Path | None = None
    """A new .rrd file to write instead of opening a window. It needs no display."""


@dataclass(frozen=True, kw_only=True)
class Check(CommonOptions):
    """Validate a task file, and show its subtasks with their defaults."""

    task: Positional[str]
    """A built-in task's name, or a task file."""


@dataclass(frozen=True, kw_only=True)
class Plan(LanguageOptions):
    """Convert an instruction to a task file, with a language model."""

    text: Positional[str]
    """The instruction."""
    image: Path | None = None
    """An image from the robot's camera."""
    out: Path
    """The task file to write."""
    force: FlagCreatePairsOff[bool] = False
    """Replace --out if it exists."""


@dataclass(frozen=True, kw_only=True)
class Collect(CommonOptions):
    """Collect teacher demonstrations in simulation. Existing episodes are kept."""

    task: Positional[str] = "tabletop"
    """A built-in task or suite."""
    out: Path
    """The output directory."""
    format: Literal["npz", "lerobot"] = "npz"
    """npz for `potvla train`; or a LeRobot data set of the successful episodes, with depth and masks."""
    episodes: int = 100
    """The number of episodes per task."""
    seed: int = 0
    """The seed of the first episode."""
    policy: Path | None = None
    """A checkpoint that acts while the teacher labels."""
    legs: FlagCreatePairsOff[bool] = False
    """The robot walks on its legs. Needs the `legs` extra."""


@dataclass(frozen=True, kw_only=True)
class Train(CommonOptions):
    """Train the small policy and export it to ONNX. An interrupted run resumes. Needs the `train` extra."""

    data: Positional[tuple[Path, ...]]
    """Directories from `potvla collect`."""
    out: Path
    """The checkpoint directory to write."""
    start: Path | None = None
    """The directory of an earlier run, for the initial weights."""
    settings: Annotated[TrainingConfig, tyro.conf.arg(name="")] = field(default_factory=TrainingConfig)


@dataclass(frozen=True, kw_only=True)
class Annotate(MonitorOptions):
    """Write token sidecars for a LeRobot data set with depth. Up-to-date sidecars are kept."""

    dataset: Positional[Path]
    """The data set's directory. It is not modified, except that an interrupted `g1 record` episode is added."""
    task: Positional[str]
    """A built-in task's name, a task file, or a directory with N.yaml for each task_index N."""
    out: Path | None = None
    """The directory for the sidecars and cached masks. By default, DATASET-tokens."""
    calibration: Path | None = None
    """The camera's intrinsics and pose. By default, the data set's meta/potvla.json."""
    segmenter: SegmenterName = "sam3"
    """The segmenter for queries without cached masks."""
    model: str | None = None
    """Its weights: a directory, or a name on the Hugging Face Hub."""
    ray: str | None = None
    """The address of a Ray cluster whose nodes see the data set and --out at the same paths. Needs the `ray` extra."""


@dataclass(frozen=True, kw_only=True)
class Import(CommonOptions):
    """Convert a directory of colour and depth images, or a RealSense, ROS 1, ROS 2 or MCAP bag, to a recording."""

    source: Positional[Path]
    """The directory of images, or the bag's file or directory. A bag needs the `bags` extra."""
    out: Path
    """The recording directory to write."""
    color: str | None = None
    """The colour topic, subdirectory or file pattern, where there are several."""
    depth: str | None = None
    """The depth topic, subdirectory or file pattern, where there are several."""
    fps: float | None = None
    """The frame rate of a directory's images. By default, the timestamps in their names, or else 30."""
    base_frame: str | None = None
    """The TF frame that is the base, with z up. By default, base_footprint, base_link, pelvis or TF's root."""
    calibration: Path | None = None
    """A JSON file with camera, T_base_cam, or depth_camera and T_color_depth. It overrides the source's values."""
    table_point: tuple[float, float] | None = None
    """X and Y of a pixel on the table in the first frame. The pose is then fitted to that plane, and TF is ignored."""
    table_height: float = 0.75
    """In metres, for a fitted plane."""
    depth_scale: float | None = None
    """Metres per unit of integer depth. By default, the calibration's or the source's value, or else 0.001."""


@dataclass(frozen=True, kw_only=True)
class Serve(CommonOptions):
    """Serve a checkpoint over GR00T's ZMQ protocol."""

    policy: Positional[Path | None] = None
    """A directory from `potvla train` or `lerobot-train`. By default, the shipped checkpoint."""
    host: str = "127.0.0.1"
    """Any address but loopback needs a token in POTVLA_API_TOKEN."""
    port: int = 5555
    """0 selects a free port."""


@dataclass(frozen=True)
class G1:
    """Work with a Unitree G1: doctor, calibrate, camera, record, release or twin."""


COMMANDS = (Demo, Run, Verify, View, Check, Plan, Bench, Import, Annotate, Collect, Train, Serve, G1)
_ABOUT = "One 3D object memory that conditions a humanoid's policy and checks what it did."


def parse_arguments(argv: list[str]) -> CommonOptions:
    if argv[:1] == ["g1"]:
        return _parse_subcommand(g1.COMMANDS, "potvla g1", G1.__doc__, argv[1:])
    return _parse_subcommand(COMMANDS, "potvla", _ABOUT, argv)


def _parse_subcommand(kinds: tuple[type, ...], program: str, about: str | None, argv: list[str]) -> CommonOptions:
    commands: dict[str, Callable[..., CommonOptions]] = {kind.__name__.lower(): kind for kind in kinds}
    return tyro.extras.subcommand_cli_from_dict(commands, prog=program, description=about, args=argv)
