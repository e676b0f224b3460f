"""Plays action chunks, synchronously with a simulator or in real time from a thread."""

import gc
import math
import sys
import threading
import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Protocol

import numpy as np

from potvla.action import ActionChunk, Command
from potvla.embodiment import Embodiment
from potvla.errors import SafetyStop
from potvla.runtime.protocols import Robot
from potvla.runtime.safety import SafetyLayer, check_chunk

POLICY_TIMEOUT_S = 1.0
"""In real time, the robot stops after this long without an action to play."""
_THREAD_SWITCH_INTERVAL_S = 0.0005


class ChunkPlayer(Protocol):
    def needs_chunk(self) -> bool:
        """Return whether the chunk's horizon has been played."""

    def start_chunk(self, chunk: ActionChunk, horizon: int, observation_time: float = math.inf) -> None:
        """Replace the current chunk with one that was predicted from the frame at ``observation_time``."""

    def wait_for_next_frame(self) -> None: ...

    def close(self) -> None:
        """Stop playback. No command is sent after this returns."""


def make_hold_chunk(last: Command, duration_s: float) -> ActionChunk:
    return ActionChunk(last.joints[None], np.zeros((1, 3)), np.array([last.base_height]), duration_s)


def skip_elapsed_actions(chunk: ActionChunk, seconds: float) -> ActionChunk:
    """Return ``chunk`` without its first ``seconds``, interpolated. The last action always remains."""
    last = len(chunk.joints) - 1
    past = min(seconds / chunk.dt, last)
    rows = np.minimum(past + np.arange(last + 1 - int(past)), last)
    rest = np.column_stack([np.interp(rows, np.arange(last + 1), column) for column in chunk.to_array().T])
    return ActionChunk.from_array(rest, chunk.dt)


def _count_actions_to_play(chunk: ActionChunk, horizon: int, embodiment: Embodiment) -> int:
    """Return ``horizon``, extended to fill one frame period and limited to the chunk's length."""
    check_chunk(chunk, embodiment)
    return min(max(horizon, math.ceil(embodiment.frame_period_s / chunk.dt - 1e-6)), len(chunk.joints))


class SynchronousPlayer:
    """Blocks the simulation during inference, so that results do not depend on the machine's speed."""

    def __init__(self, robot: Robot, safety: SafetyLayer) -> None:
        self._robot, self._safety, self._embodiment = robot, safety, safety.embodiment
        self._playing: Iterator[Command] = iter(())
        self._next: list[Command] = []

    def needs_chunk(self) -> bool:
        self._next = self._next or list(islice(self._playing, 1))
        return not self._next

    def start_chunk(self, chunk: ActionChunk, horizon: int, observation_time: float = math.inf) -> None:
        self._playing, self._next = (
            self._safety.play(chunk, _count_actions_to_play(chunk, horizon, self._embodiment)),
            [],
        )

    def wait_for_next_frame(self) -> None:
        first, self._next = self._next, []
        for command in islice(
            chain(first, self._playing), round(self._embodiment.frame_period_s / self._embodiment.control_period_s)
        ):
            self._robot.send(command)

    def close(self) -> None:
        pass


class RealTimePlayer:
    """Sends a command every period from a thread, and plays the last chunk during the next inference.

    A chunk's time starts at its frame's ``time.monotonic`` timestamp, which compensates for latency. Without actions to
    play, the base stops.
    """

    def __init__(self, robot: Robot, safety: SafetyLayer) -> None:
        self._robot, self._safety, self._embodiment = robot, safety, safety.embodiment
        self._playing: Iterator[Command] = iter(())
        self._frame_time = self._next_request_time = time.monotonic()
        self._deadline = math.inf
        self._closed, self._switch_interval_s = False, sys.getswitchinterval()
        # Neither a full garbage collection nor the GIL's switch interval may delay the thread.
        gc.freeze()
        sys.setswitchinterval(_THREAD_SWITCH_INTERVAL_S)
        self._ready = threading.Event()
        self._thread = threading.Thread(target=self._stream, name="commands", daemon=True)
        self._thread.start()
        self._ready.wait(self._embodiment.control_period_s)

    def needs_chunk(self) -> bool:
        return self._frame_time >= self._next_request_time - self._embodiment.control_period_s

    def start_chunk(self, chunk: ActionChunk, horizon: int, observation_time: float = math.inf) -> None:
        self._next_request_time = self._frame_time + chunk.dt * _count_actions_to_play(chunk, horizon, self._embodiment)
        rest = skip_elapsed_actions(chunk, time.monotonic() - min(observation_time, self._frame_time))
        self._playing = self._safety.play(rest, len(rest.joints))
        self._deadline = time.monotonic() + chunk.dt * len(rest.joints) + POLICY_TIMEOUT_S

    def wait_for_next_frame(self) -> None:
        time.sleep(max(self._frame_time + self._embodiment.frame_period_s - time.monotonic(), 0.0))
        self._frame_time = time.monotonic()

    def close(self) -> None:
        self._closed = True
        self._thread.join()
        sys.setswitchinterval(self._switch_interval_s)
        gc.unfreeze()

    def _stream(self) -> None:
        safety = self._safety
        # Any per-thread state of the embodiment is created here, while the loop waits.
        self._embodiment.compute_workspace_violation(safety.command.joints, safety.command.base_height)
        self._ready.set()
        while not self._closed:
            try:
                if time.monotonic() > self._deadline:
                    raise SafetyStop(f"the policy is more than {POLICY_TIMEOUT_S:g} s late")
                hold_chunk = make_hold_chunk(safety.command, self._embodiment.frame_period_s)
                command = next(self._playing, None) or next(safety.play(hold_chunk, 1), None)
                self._robot.send(safety.stop("") if safety.stop_reason or not command else command)
            except Exception as error:
                self._deadline = math.inf
                safety.stop(str(error) if isinstance(error, SafetyStop) else f"sending a command raised {error!r}")
                time.sleep(self._embodiment.control_period_s / 4)
