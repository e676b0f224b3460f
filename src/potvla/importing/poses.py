"""The camera pose of imported frames: from the calibration, from the source, or fitted to the table."""

import math

import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array, invert_pose
from potvla.importing.source import FrameSource, ImportOptions, SourceFrame
from potvla.perception.table_fit import DepthGrid, PoseFit, fit_camera_pose, track_camera_pose

_MAX_TILT_DEGREES = 15.0
_MAX_TABLE_DISTANCE_M = 1.9


class PoseResolver:
    """Initialized from the first frame that has depth."""

    def __init__(self, source: FrameSource, options: ImportOptions, frame: SourceFrame) -> None:
        self._source, self._options = source, options
        self._fit: PoseFit | None = None
        self._T_base_source, self.refit_count = np.eye(4), 0
        grid = DepthGrid(frame.depth, source.camera)
        if options.calibration.T_base_cam:
            self.name, self.note = "user", "the pose is the calibration's"
        elif source.poses and source.poses.name == "tf":
            self.name, self.note = "tf", source.poses.note
            if not source.poses.is_trusted and frame.T_base_cam is not None:
                self._check_tilt(grid, frame.T_base_cam)
        else:
            self._fit = fit = fit_camera_pose(grid, options.table_height, options.table_point)
            self._check_distance(fit)
            self.name, self.note = "table_plane" if fit.table else "walls", self._describe_fit(fit)
            if source.poses and frame.T_base_cam is not None:
                self._T_base_source = fit.T_base_cam @ invert_pose(frame.T_base_cam)
                self.note += f"; {source.poses.note}"

    def get_camera_pose(self, frame: SourceFrame) -> Array:
        """Return ``T_base_cam``. Call this in frame order."""
        if self._options.calibration.T_base_cam:
            return np.array(self._options.calibration.T_base_cam)
        if frame.T_base_cam is not None:
            return self._T_base_source @ frame.T_base_cam
        assert self._fit
        fit = track_camera_pose(DepthGrid(frame.depth, self._source.camera), self._fit, self._options.table_height)
        self._fit, self.refit_count = fit, self.refit_count + (fit is not self._fit)
        return fit.T_base_cam

    def _check_tilt(self, grid: DepthGrid, T_base_cam: Array) -> None:
        try:
            table = fit_camera_pose(grid, 0, self._options.table_point).table
        except PotvlaError:
            return
        if table and (tilt := math.degrees(math.acos(min(table.normal @ T_base_cam[2, :3], 1)))) > _MAX_TILT_DEGREES:
            raise PotvlaError(
                f"{self.note}, but they tilt the table by {tilt:.0f} degrees. Expected the images' frame_id to be an "
                "optical frame (z ahead, y down), and a --base-frame with z up; --table-point X Y ignores TF"
            )

    def _check_distance(self, fit: PoseFit) -> None:
        """A fitted pose makes any scale self-consistent, so only the distance can reveal a wrong one."""
        if self._source.is_scale_assumed and fit.table and fit.table.distance > _MAX_TABLE_DISTANCE_M:
            raise PotvlaError(
                f"read as millimetres, the depth puts the table {fit.table.distance:.1f} m below the camera; confirm "
                "that with --depth-scale 0.001, or give the true scale (0.0001 for a D405, 0.00025 for an L515)"
            )

    def _describe_fit(self, fit: PoseFit) -> str:
        up_x, up_y, up_z = fit.T_base_cam[2, :3]
        pitch, roll = math.degrees(math.asin(np.clip(-up_z, -1, 1))), math.degrees(math.atan2(up_x, -up_y))
        attitude = f"looks {pitch:.0f} degrees down" + f", rolled by {roll:.0f}" * (pitch < 75 and abs(roll) > 20)
        if not fit.table:
            return (
                "no table is in view, so the pose is fitted to a corner of two walls. It assumes an upright camera "
                f"{fit.T_base_cam[2, 3]:.2f} m up, which {attitude}; otherwise give --table-point or --calibration"
            )
        return (
            f"the pose is fitted to the table plane, put at {self._options.table_height:g} m: "
            f"the camera is {fit.table.distance:.2f} m above it and {attitude}"
        )
