"""A randomised benchmark of task endings, with a renderer that shares no code with the monitor.

Run ``python -m random_endings --help`` in ``benchmarks/``.
"""

from .episode import Episode, make_episode
from .kinds import KINDS, get_kind
from .runner import Result, run_episode
from .transforms import make_pose

__all__ = ["KINDS", "Episode", "Result", "get_kind", "make_episode", "make_pose", "run_episode"]
