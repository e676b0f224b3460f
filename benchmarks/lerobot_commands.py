"""Runs LeRobot's console scripts in this process, which saves the ten seconds that each takes to import."""

import logging
import os
import shlex
import signal
import sys
from importlib.metadata import entry_points
from unittest.mock import patch


def run_lerobot(command: str | list[str]) -> None:
    """The Hub is offline, and control loops do not sleep: a simulated robot advances by its steps."""
    arguments = shlex.split(command) if isinstance(command, str) else command
    (script,) = entry_points(group="console_scripts", name=arguments[0])
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    with (
        patch.object(sys, "argv", arguments),
        patch.object(sys, "excepthook", sys.excepthook),
        patch.multiple(logging.root, handlers=[], level=logging.root.level),
        patch.dict(os.environ),
        patch("lerobot.utils.cycle_timer.precise_sleep"),
        patch("lerobot.rollout.strategies.core.precise_sleep"),
        patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
    ):
        try:
            script.load()()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
