"""Ray-cast RGB-D cameras, which need no OpenGL."""

import math
from typing import NamedTuple

import mujoco
import numpy as np

from potvla.geometry import Array, compute_norm, make_pose
from potvla.observation import Camera
from potvla.robots.g1.model.description import HEAD_GROUP
from potvla.robots.sim import cloth
from potvla.robots.sim.world import World

_FIELD_OF_VIEW = math.radians(55)
_RANGE = 6.0


class RenderedFrame(NamedTuple):
    color: Array
    """(H, W, 3) RGB."""
    depth: Array
    """(H, W) in metres along the optical axis; 0 where nothing is hit."""
    bodies: Array
    """(H, W) body ids; the floor and the sky are 0."""


class RayCamera:
    """The field of view is 55 x 42 degrees, as on the G1's head camera."""

    def __init__(self, world: World, width: int, sees_head: bool = False) -> None:
        height, focal = width * 3 // 4, width / 2 / math.tan(_FIELD_OF_VIEW / 2)
        self.camera = Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2, 0.001)
        v, u = np.mgrid[:height, :width].reshape(2, -1)
        rays = self.camera.unproject(u, v, np.ones(len(u)))
        self._rays = np.ascontiguousarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))
        self._axial = self._rays[:, 2].astype(np.float32)
        self._groups = np.ones(6, np.uint8)
        self._groups[HEAD_GROUP] = sees_head
        self._world = world
        # Cloths are indexed after the geoms. A miss has index -1, which selects the last row.
        model, cloths = world.model, [world.prop_bodies[prop] for prop in world.flexes]
        self._colours = 255 * np.vstack([model.geom_rgba, model.flex_rgba, (0.9, 0.95, 1, 1)])[:, :3].astype(np.float32)
        self._bodies = np.array([*world.owners[model.geom_bodyid], *cloths, 0], np.int16)

    def render_frame(self, T_world_cam: Array) -> RenderedFrame:
        world, count = self._world, len(self._rays)
        geoms, distance, normals = np.empty(count, np.int32), np.empty(count), np.empty(3 * count)
        rays = (self._rays @ T_world_cam[:3, :3].T).ravel()
        origin = T_world_cam[:3, 3].copy()
        mujoco.mj_multiRay(
            world.model, world.data, origin, rays, self._groups, True, -1, geoms, distance, normals, count, _RANGE
        )
        for flex in world.flexes.values():
            pixels, depths, facing = cloth.render_cloth(world.model, world.data, flex, self.camera, T_world_cam)
            ranges = depths / self._axial[pixels]
            shown = (geoms[pixels] < 0) | (ranges < distance[pixels])
            at = pixels[shown]
            geoms[at], distance[at], normals.reshape(-1, 3)[at] = world.model.ngeom + flex, ranges[shown], facing[shown]
        lit = np.maximum(normals.reshape(-1, 3) @ world.scene.light, 0.0).astype(np.float32)
        color = self._colours.take(geoms, axis=0) * np.minimum(lit + world.scene.ambient, 1.0)[:, None]
        depth = np.where((geoms >= 0) & (distance < _RANGE), distance.astype(np.float32) * self._axial, 0)
        size = (self.camera.height, self.camera.width)
        return RenderedFrame(
            color.astype(np.uint8).reshape(*size, 3), depth.reshape(size), self._bodies.take(geoms).reshape(size)
        )


_EYE, _CENTRE = np.array([1.25, -0.72, 1.42]), np.array([0.27, 0.0, 0.92])


class ThirdPersonCamera:
    def __init__(self, world: World, width: int = 320) -> None:
        self._camera = RayCamera(world, width, sees_head=True)
        ahead = (_CENTRE - _EYE) / compute_norm(_CENTRE - _EYE)
        right = np.cross(ahead, (0, 0, 1))
        right /= compute_norm(right)
        self._world, self._T_base_cam = world, make_pose(np.column_stack([right, np.cross(ahead, right), ahead]), _EYE)

    def render_image(self) -> Array:
        return self._camera.render_frame(self._world.T_world_base @ self._T_base_cam).color
