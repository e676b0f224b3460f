"""A persistent 3D object memory that conditions a robot policy and verifies task completion."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from potvla.config import MonitorConfig
    from potvla.errors import PotvlaError
    from potvla.monitor import Monitor
    from potvla.observation import Camera, Detection, Hand, Observation
    from potvla.plan.file import load_plan
    from potvla.predicates.registry import register_predicate
    from potvla.recording.reader import read_recording
    from potvla.recording.writer import RecordingWriter
    from potvla.supervisor.verdict import Verdict

# Names are imported on first access, which keeps start-up fast.
_MODULES = {
    "Camera": "observation",
    "Detection": "observation",
    "Hand": "observation",
    "Monitor": "monitor",
    "MonitorConfig": "config",
    "Observation": "observation",
    "PotvlaError": "errors",
    "RecordingWriter": "recording.writer",
    "Verdict": "supervisor.verdict",
    "load_plan": "plan.file",
    "read_recording": "recording.reader",
    "register_predicate": "predicates.registry",
}
__all__ = [
    "Camera",
    "Detection",
    "Hand",
    "Monitor",
    "MonitorConfig",
    "Observation",
    "PotvlaError",
    "RecordingWriter",
    "Verdict",
    "load_plan",
    "read_recording",
    "register_predicate",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'potvla' has no attribute {name!r}")
    return getattr(import_module(f"potvla.{_MODULES[name]}"), name)
