"""The client of the camera stream, which ``camera_server`` serves."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from potvla.errors import PotvlaError
from potvla.files import validate_model
from potvla.geometry import Array
from potvla.net.rpc import RpcClient
from potvla.observation import Camera, Detection, Observation
from potvla.perception.segmenter import Prompt
from potvla.recording import images
from potvla.recording.schema import CameraEntry


@dataclass(frozen=True)
class EncodedFrame:
    t: float
    """The capture time, by this computer's ``time.monotonic``."""
    number: int
    camera: Camera
    color: bytes
    depth: bytes
    is_timestamp_estimated: bool = False

    def decode_images(self) -> tuple[Array, Array]:
        return images.decode_image(self.color, cv2.IMREAD_COLOR_RGB, "the camera"), images.decode_image(
            self.depth, cv2.IMREAD_ANYDEPTH, "the camera"
        )


class CameraClient:
    """Polls the camera server for the latest frame in a background thread."""

    def __init__(self, address: str) -> None:
        self.frame_count, self._closed = 0, False
        self._frame_numbers: dict[float, int] = {}
        try:
            self._frame_client, self._mask_client = RpcClient(address, 2.0), RpcClient(address, 5.0)
            start_time, self.metadata = time.time(), dict(self._frame_client("ping"))
            self.clock_skew = self.metadata["clock"] - (start_time + time.time()) / 2
            self.latest_frame = next(filter(None, (self._fetch_frame(None) for _ in range(100))))
        except (PotvlaError, KeyError, TypeError, ValueError, StopIteration) as error:
            cause = error if isinstance(error, PotvlaError) else "it sends no frames"
            raise PotvlaError(f"--camera {address}: {cause}; is the camera server running there?") from None
        self._thread = threading.Thread(target=self._poll_frames, name="camera", daemon=True)
        self._thread.start()

    @property
    def age(self) -> float:
        return time.monotonic() - self.latest_frame.t

    def take_frame(self) -> EncodedFrame:
        """Return the latest frame, and store its number for ``segment``."""
        encoded_frame = self.latest_frame
        self._frame_numbers = dict([*self._frame_numbers.items(), (encoded_frame.t, encoded_frame.number)][-64:])
        return encoded_frame

    def segment(self, observation: Observation, prompts: Sequence[Prompt]) -> list[Detection]:
        """Request masks from a server that provides them, as the simulated robot does."""
        request = {"number": self._frame_numbers[observation.t], "queries": [prompt.query for prompt in prompts]}
        return [Detection(query, np.array(mask), score) for query, mask, score in self._mask_client("segment", request)]

    def close(self) -> None:
        self._closed = True
        self._thread.join()

    def _poll_frames(self) -> None:
        while not self._closed:
            try:
                if encoded_frame := self._fetch_frame(self.latest_frame.number):
                    self.latest_frame, self.frame_count = encoded_frame, self.frame_count + 1
            except PotvlaError:  # The frame's age then triggers the safety stop.
                time.sleep(0.1)

    def _fetch_frame(self, known_number: int | None) -> EncodedFrame | None:
        request, frame = time.monotonic(), self._frame_client("frame", known_number)
        if not frame:
            return None
        # The request's latency is negligible; the reply's is not, since it carries the images.
        capture_time = min(request + frame["waited"], time.monotonic()) - frame["age"]
        camera = validate_model(CameraEntry, frame["camera"], "the camera").to_camera()
        is_estimated = bool(frame.get("is_timestamp_estimated"))
        return EncodedFrame(capture_time, frame["number"], camera, frame["color"], frame["depth"], is_estimated)
