"""Metric depth, geom ids and colour from MuJoCo cameras, in the conventions of ``Observation``."""

import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import mujoco
import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array, make_pose
from potvla.observation import Camera

_MUJOCO_TO_OPTICAL = np.diag([1.0, -1.0, -1.0])
"""A MuJoCo camera looks along -z with y up; the optical frame has z ahead and y down."""
_DEPTH_SCALE = 0.0002
_MIN_OPAQUE_ALPHA = 0.9


class RenderedView(NamedTuple):
    camera: Camera
    T_world_cam: Array
    depth: Array
    """(H, W) uint16, in units of ``camera.depth_scale``; 0 where nothing is in range."""
    geom_ids: Array
    """(H, W); -1 where no geom is seen."""
    color: Array
    """(H, W, 3) RGB; black unless colour was requested."""


@dataclass
class _Contexts:
    gl: Any = None
    mjr: Any = None

    def free(self) -> None:
        if self.gl:
            self.gl.make_current()
        for context in filter(None, (self.mjr, self.gl)):
            context.free()
        self.gl = self.mjr = None


def _free_contexts(thread: ThreadPoolExecutor, contexts: _Contexts) -> None:
    try:
        thread.submit(contexts.free)
    except RuntimeError:  # The interpreter is exiting, and has joined the thread.
        contexts.free()


class SceneRenderer:
    """Renders one model. Sites, tendons and, in the depth image, translucent geoms are left out.

    The current OpenGL context belongs to a thread, and robosuite and Gymnasium assume that theirs stays current. So all
    OpenGL calls are made in a private thread.
    """

    def __init__(self, model: mujoco.MjModel, width: int, height: int, geom_groups: tuple[int, ...]) -> None:
        self.model, self._viewport = model, mujoco.MjrRect(0, 0, width, height)
        self._scene, self._option = mujoco.MjvScene(model, maxgeom=model.ngeom + 1000), mujoco.MjvOption()
        self._option.geomgroup[:] = [group in geom_groups for group in range(len(self._option.geomgroup))]
        self._option.sitegroup[:] = self._option.tendongroup[:] = 0
        self._option.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[flag] = False
        self._thread, self._contexts = ThreadPoolExecutor(1, "potvla-render"), _Contexts()
        self._finalizer = weakref.finalize(self, _free_contexts, self._thread, self._contexts)
        self._thread.submit(self._create_contexts).result()

    def render_view(self, data: mujoco.MjData, camera_id: int, with_color: bool) -> RenderedView:
        """Render depth and geom ids in one pass, and colour in a second one."""
        color, id_colors, buffer, geom_ids = self._thread.submit(
            self._read_buffers, data, camera_id, with_color
        ).result()
        near, far = (self.model.stat.extent * z for z in (self.model.vis.map.znear, self.model.vis.map.zfar))
        depth = np.rint(near * far / _DEPTH_SCALE / (near + buffer[::-1] * (far - near)))
        scene_indices = id_colors[::-1, :, 0] | id_colors[::-1, :, 1].astype(np.int32) << 8
        depth[(buffer[::-1] <= 0) | (depth > np.iinfo(np.uint16).max)] = 0
        return RenderedView(
            self._get_intrinsics(camera_id),
            make_pose(data.cam_xmat[camera_id].reshape(3, 3) @ _MUJOCO_TO_OPTICAL, data.cam_xpos[camera_id]),
            depth.astype(np.uint16),
            geom_ids.take(scene_indices, mode="clip"),
            np.ascontiguousarray(color[::-1]),
        )

    def close(self) -> None:
        self._finalizer()
        self._thread.shutdown()

    def _create_contexts(self) -> None:
        size, visual = (self._viewport.width, self._viewport.height), self.model.vis
        saved = visual.quality.offsamples, visual.quality.shadowsize
        # Multisampling would take the depth off the pixel's centre.
        visual.quality.offsamples = visual.quality.shadowsize = 0
        try:
            self._contexts.gl = mujoco.GLContext(*size)
            self._contexts.gl.make_current()
            self._contexts.mjr = context = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_50)
        except Exception as error:  # Each OpenGL backend has its own exception types.
            raise PotvlaError(
                f"cannot create an OpenGL context ({error}). Before MuJoCo is imported, set MUJOCO_GL=egl, or "
                "MUJOCO_GL=osmesa on a machine without a GPU (apt-get install libosmesa6)"
            ) from error
        finally:
            visual.quality.offsamples, visual.quality.shadowsize = saved
        mujoco.mjr_resizeOffscreen(*size, context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR

    def _read_buffers(self, data: mujoco.MjData, camera_id: int, with_color: bool) -> tuple[Array, Array, Array, Array]:
        """Return colour, id colours and reversed depth, bottom row first, and the geom id of each id colour."""
        scene, viewport, context, camera = self._scene, self._viewport, self._contexts.mjr, mujoco.MjvCamera()
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera_id
        mujoco.mjv_updateScene(self.model, data, self._option, None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
        shape = viewport.height, viewport.width
        color, id_colors = np.zeros((2, *shape, 3), np.uint8)
        depth, geom_ids = np.empty(shape, np.float32), np.full(scene.ngeom + 2, -1, np.int32)
        if with_color:
            self._set_segmentation(False)
            mujoco.mjr_render(viewport, scene, context)
            mujoco.mjr_readPixels(color, None, viewport, context)
        for geom in scene.geoms[: scene.ngeom]:
            if geom.rgba[3] < _MIN_OPAQUE_ALPHA:  # Glass, or a goal marker.
                geom.type = int(mujoco.mjtGeom.mjGEOM_NONE)
            elif geom.objtype == int(mujoco.mjtObj.mjOBJ_GEOM):
                geom_ids[geom.segid + 1] = geom.objid
        self._set_segmentation(True)
        mujoco.mjr_render(viewport, scene, context)
        mujoco.mjr_readPixels(id_colors, depth, viewport, context)
        return color, id_colors, depth, geom_ids

    def _set_segmentation(self, is_enabled: bool) -> None:
        for flag in (mujoco.mjtRndFlag.mjRND_SEGMENT, mujoco.mjtRndFlag.mjRND_IDCOLOR):
            self._scene.flags[flag] = is_enabled

    def _get_intrinsics(self, camera_id: int) -> Camera:
        width, height = self._viewport.width, self._viewport.height
        fx = fy = height / 2 / math.tan(math.radians(self.model.cam_fovy[camera_id]) / 2)
        cx, cy = (width - 1) / 2, (height - 1) / 2
        if (sensor_size := self.model.cam_sensorsize[camera_id]).all():
            (fx, fy), (dx, dy) = self.model.cam_intrinsic[camera_id].reshape(2, 2) * (width, height) / sensor_size
            cx, cy = cx - dx, cy - dy
        return Camera(width, height, float(fx), float(fy), float(cx), float(cy), _DEPTH_SCALE)
