"""Masks that arrive late, from a segmenter that runs in a background thread."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from potvla.memory.object_memory import ObjectMemory
from potvla.observation import Detection, Observation
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.segmenter import Prompt, Segmenter

_MAX_FRAME_COUNT = 64


class BackgroundSegmenter:
    """Masks belong to the frame that they were computed from, with its depth, pose and hands.

    The memory is therefore forked at that frame. When the masks arrive, the fork takes them in and then replays
    the frames since, subsampled if there are many.
    """

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="segmenter")
        self._future: Future[list[Detection]] | None = None
        self._fork: ObjectMemory | None = None
        self._frames: list[DepthFrame] = []

    @property
    def pending_observation(self) -> Observation | None:
        """The observation that is being segmented."""
        return self._frames[0].observation if self._frames else None

    def submit_frame(self, memory: ObjectMemory, frame: DepthFrame, prompts: Sequence[Prompt]) -> None:
        """Start segmenting a frame that ``memory`` has not taken in yet."""
        self._fork, self._frames = memory.fork(), [_copy_frame(frame)]
        self._future = self._executor.submit(self._segmenter.segment, self._frames[0].observation, prompts)

    def buffer_frame(self, frame: DepthFrame) -> None:
        """Keep a frame that arrives while the segmenter works."""
        if len(self._frames) >= _MAX_FRAME_COUNT:
            self._frames = self._frames[::2]
        self._frames.append(_copy_frame(frame))

    def discard_fork(self) -> None:
        """Call it when the user changes the memory, which the fork would undo."""
        self._fork = None

    def collect_result(self) -> tuple[ObjectMemory | None, Observation | None]:
        """Once the masks have arrived, return the memory with them taken in, and their observation.

        The segmenter's exceptions are raised here.
        """
        if self._future is None or not self._future.done():
            return None, None
        future, memory, (first, *later) = self._future, self._fork, self._frames
        self._future, self._fork, self._frames = None, None, []
        segmented = DepthFrame(replace(first.observation, detections=future.result()), first.config, first.t)
        if memory:
            for frame in (segmented, *later):
                memory.update(frame)
        return memory, segmented.observation


def _copy_frame(frame: DepthFrame) -> DepthFrame:
    """Copy the images, since camera drivers reuse their buffers."""
    observation = replace(frame.observation, color=frame.observation.color.copy(), depth=frame.observation.depth.copy())
    return DepthFrame(observation, frame.config, frame.t)
