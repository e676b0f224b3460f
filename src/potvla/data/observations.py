"""An episode as observations, with poses from its own columns, a calibration file or a G1's joint states."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from potvla.arms.hands import HandEstimator
from potvla.arms.settings import load_arm
from potvla.concurrency import prefetch_results
from potvla.data import images
from potvla.data.dataset import Dataset
from potvla.data.embedded import read_embedded_calibration
from potvla.data.episode import ACTION, STATE, Episode
from potvla.errors import PotvlaError, prefix_errors
from potvla.geometry import Array
from potvla.observation import SIDES, Detection, Hand, Observation, Side
from potvla.recording.calibration import read_calibration
from potvla.recording.images import check_image_size
from potvla.recording.lazy import make_lazy_observation
from potvla.robots.g1.model import channels
from potvla.robots.g1.model.constants import ARMS, FINGERS

CALIBRATION = "meta/potvla.json"
T, CAMERA_POSE, BASE_POSE, HAND_POSES, HOLDING = OWN_COLUMNS = tuple(
    f"potvla.{name}" for name in ("t", "T_base_cam", "T_world_base", "T_base_hands", "holding")
)
"""Optional. Poses are flattened row by row, and the left hand comes first."""


class CalibratedDataset:
    """A data set with its calibration."""

    def __init__(self, root: Path, calibration: Path | None = None) -> None:
        self.dataset, path = Dataset(root), calibration or root / CALIBRATION
        self.calibration = (
            read_calibration(path) if calibration or path.exists() else read_embedded_calibration(self.dataset)
        )
        self.arm = load_arm(self.calibration.arm, path.parent) if self.calibration.arm else None
        self._color, self._depth = images.choose_keys(self.dataset, self.calibration)
        if self.calibration.camera is None:
            raise PotvlaError(f"{root}: expected the camera's intrinsics, under `camera` in a --calibration file")
        self._camera = self.calibration.camera.to_camera()
        self._known = {key: self._channels(key) for key in (STATE, ACTION)}
        self._is_g1 = self._has(STATE, slice(ARMS["left"].start, ARMS["right"].stop))
        if not (self._is_g1 or self.calibration.T_base_cam or CAMERA_POSE in self.dataset.features):
            raise PotvlaError(f"{root}: its state does not name a G1's arm joints, so the calibration needs T_base_cam")

    def compute_color_hash(self, episode: Episode) -> str:
        return images.compute_image_hash(self.dataset, episode, self._color)

    def compute_depth_hash(self, episode: Episode) -> str:
        return images.compute_image_hash(self.dataset, episode, self._depth)

    def iter_observations(
        self, episode: Episode, get_detections: Callable[[int], Sequence[Detection] | None] = lambda _: None
    ) -> Iterator[Observation]:
        """Yield the frames with aligned depth. Threads decode ahead, and call ``get_detections(frame_index)``."""
        columns = self._columns(episode)
        times = columns[T if T in columns else "timestamp"].ravel().tolist()
        state, commanded = (self._vectors(key, columns, episode.length) for key in (STATE, ACTION))
        speeds = np.diff(state, axis=0, prepend=state[:1]) * self.dataset.fps
        frames = self._prefetch_images(episode, get_detections, needs_color=BASE_POSE not in columns)
        hands: dict[Side, Hand] = {}
        arm = self.arm and HandEstimator(self.arm, *map(self.dataset.get_channel_names, (STATE, ACTION)))
        for index, t in enumerate(times):
            with prefix_errors(f"frame {index}"):
                if index and t < times[index - 1]:
                    raise PotvlaError(f"time runs backwards: {t:g} follows {times[index - 1]:g}")
                if (frame := next(frames, None)) is None:
                    raise PotvlaError("the video ends before the episode does")
                row = {name: values[index] for name, values in columns.items()}
                T_world_base = row[BASE_POSE].reshape(4, 4) if BASE_POSE in row else None
                if arm:
                    hands = arm.estimate_hands(t, row[STATE], columns[ACTION][index - 1] if index else None)
                else:
                    hands = self._hands(row, state[index], commanded[max(index - 1, 0)], speeds[index], hands)
                T_base_cam = self._camera_pose(row, state[index])
                yield make_lazy_observation(
                    self._camera, **frame, t=t, T_base_cam=T_base_cam, T_world_base=T_world_base, hands=hands
                )

    def _prefetch_images(
        self, episode: Episode, get_detections: Callable[[int], Sequence[Detection] | None], needs_color: bool
    ) -> Iterator[dict[str, Any]]:
        """Yield the image fields of each frame. Unless ``needs_color``, colour is decoded only on access."""

        def decode_frame(item: tuple[int, images.Decoder, images.Decoder]) -> dict[str, Any]:
            index, decode_color, decode_depth = item
            depth, detections = self.calibration.align_depth(decode_depth()), get_detections(index)
            for position, detection in enumerate(detections or ()):
                check_image_size(detection.mask, self._camera, f"detections[{position}].mask")
            decode_color = decode_color().view if needs_color else decode_color
            return {"decode_color": decode_color, "depth": depth, "detections": detections}

        colors = images.iter_color_decoders(self.dataset, episode, self._color, self._camera)
        depths = images.iter_depth_decoders(self.dataset, episode, self._depth, self._camera.depth_scale)
        return prefetch_results(decode_frame, zip(range(episode.length), colors, depths, strict=False))

    def _columns(self, episode: Episode) -> dict[str, Array]:
        """Read the episode's columns, and check their presence and widths."""
        named = {key: len(self.dataset.get_channel_names(key)) for key in self._known if self._known[key] or self.arm}
        widths = {"timestamp": 1} | named | dict(zip(OWN_COLUMNS, (1, 16, 16, 32, 2), strict=True))
        columns = episode.read_columns(*widths)
        posed = self._is_g1 or self.calibration.T_base_cam
        for name in (T if T in columns else "timestamp", *named, *[CAMERA_POSE] * (not posed)):
            if name not in columns:
                raise PotvlaError(f"{episode.table}: expected a column {name}")
        for name, values in columns.items():
            if values.shape[1] != widths[name]:
                raise PotvlaError(f"{name}: expected {widths[name]} numbers a frame, got {values.shape[1]}")
        return columns

    def _camera_pose(self, row: dict[str, Array], state: Array) -> Array:
        if CAMERA_POSE in row:
            return row[CAMERA_POSE].reshape(4, 4)
        if self.calibration.T_base_cam:
            return np.array(self.calibration.T_base_cam)
        from potvla.data import joints  # Deferred, because it imports MuJoCo.

        return joints.compute_camera_pose(state, self.calibration.T_torso_cam)

    def _hands(
        self, row: dict[str, Array], state: Array, commanded: Array, speeds: Array, before: dict[Side, Hand]
    ) -> dict[Side, Hand]:
        """Return the hands whose pose and grasp state are both known."""
        if HAND_POSES not in row and not self._is_g1:
            return {}
        poses = dict(zip(SIDES, row[HAND_POSES].reshape(2, 4, 4), strict=True)) if HAND_POSES in row else {}
        holding = dict(zip(SIDES, map(bool, row[HOLDING]), strict=True)) if HOLDING in row else {}
        if not (poses and holding):
            from potvla.data import joints

            poses = poses or joints.compute_hand_poses(state)
            measurable_sides = [
                side for side in SIDES if self._has(STATE, FINGERS[side]) and self._has(ACTION, FINGERS[side])
            ]
            held = [side for side, hand in before.items() if hand.holding]
            holding = holding or {
                side: joints.is_holding(commanded, state, speeds, side, side in held) for side in measurable_sides
            }
        return {side: Hand(poses[side], holds) for side, holds in holding.items()}

    def _channels(self, key: str) -> dict[int, int]:
        """Map each channel that the feature ``key`` names to its index in that feature."""
        found = enumerate(map(channels.find_channel_index, self.dataset.get_channel_names(key)))
        return {channel: indices for indices, channel in found if channel is not None}

    def _has(self, key: str, part: slice) -> bool:
        return all(channel in self._known[key] for channel in range(part.start, part.stop))

    def _vectors(self, key: str, columns: dict[str, Array], length: int) -> Array:
        """Return (length, len(CHANNELS)) values. Channels that were not recorded are 0."""
        full = np.zeros((length, len(channels.CHANNELS)))
        if self._known[key]:
            full[:, list(self._known[key])] = columns[key][:, list(self._known[key].values())]
        if not (finite := np.isfinite(full).all(axis=1)).all():
            raise PotvlaError(f"frame {finite.argmin()}: {key} holds a NaN or an infinity")
        return full
