"""MuJoCo flex cloth and its rasterisation, since ``mj_multiRay`` intersects only geoms."""

import math

import cv2
import mujoco
import numpy as np

from potvla.geometry import Array, invert_pose, transform_points
from potvla.observation import Camera

_SIDE, _RADIUS = 5, 0.007
"""Vertices along each side, and half the cloth's thickness."""


def add_cloth(spec: mujoco.MjSpec, root: mujoco.MjsBody, half: Array, mass: float, rgba: tuple[float, ...]) -> None:
    """Add a sheet with one fold. It bends but does not stretch."""
    u, v = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j].reshape(2, -1)
    fold = np.cos(u * math.pi / 2) ** 1.5 * (1 - 0.35 * v * v)
    vertices = np.column_stack([u * np.abs(u) ** 0.3, v, 2 * fold - 1]) * (half - _RADIUS)
    names = []
    for index, vertex in enumerate(vertices):
        node = root.add_body(name=f"{root.name}_{index}", pos=vertex, mass=mass / len(vertices), inertia=[1e-7] * 3)
        node.explicitinertial, node.ipos = True, np.zeros(3)
        for axis in np.eye(3):
            node.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis)
        names.append(node.name)
    corners = [i * _SIDE + j for i in range(_SIDE - 1) for j in range(_SIDE - 1)]
    triangles = [[(c, c + _SIDE, c + _SIDE + 1), (c, c + _SIDE + 1, c + 1)] for c in corners]
    flex = spec.add_flex(name=root.name, dim=2, radius=_RADIUS, vertbody=names, elem=np.ravel(triangles).tolist())
    flex.rgba, flex.selfcollide = rgba, mujoco.mjtFlexSelf.mjFLEXSELF_NONE
    flex.young, flex.poisson, flex.thickness, flex.elastic2d, flex.damping = 3e3, 0.0, 0.008, 1, 0.01
    flex.contype, flex.conaffinity, flex.solref = 1, 7, (0.008, 1)
    flex.solimp, flex.priority = (0.99, 0.999, 0.001, 0.5, 2), 1  # Otherwise fingers penetrate the light cloth.
    spec.add_equality(type=mujoco.mjtEq.mjEQ_FLEX, objtype=mujoco.mjtObj.mjOBJ_FLEX, name1=root.name, solref=(0.01, 1))


def get_vertices(model: mujoco.MjModel, data: mujoco.MjData, flex: int) -> Array:
    start = model.flex_vertadr[flex]
    return data.flexvert_xpos[start : start + model.flex_vertnum[flex]]


def render_cloth(
    model: mujoco.MjModel, data: mujoco.MjData, flex: int, camera: Camera, T_world_cam: Array
) -> tuple[Array, Array, Array]:
    """Return the flat pixel indices that a cloth covers, their depths, and their world normals."""
    start = model.flex_elemdataadr[flex]
    elements = model.flex_elem[start : start + 3 * model.flex_elemnum[flex]].reshape(-1, 3)
    corners = transform_points(invert_pose(T_world_cam), get_vertices(model, data, flex))[elements]
    corners = corners[(corners[..., 2] > 0.05).all(axis=1)]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals *= -np.sign((normals * corners[:, 0]).sum(axis=1, keepdims=True))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    outlines = np.rint(16 * camera.project(corners.reshape(-1, 3))).astype(np.int32).reshape(-1, 3, 2)
    nearest = np.zeros((camera.height, camera.width), np.uint8)
    for index in np.argsort(-corners[..., 2].mean(axis=1)):
        cv2.fillConvexPoly(nearest, outlines[index], int(index) + 1, shift=4)
    rows, columns = nearest.nonzero()
    hit = nearest[rows, columns] - 1
    rays = camera.unproject(columns, rows, np.ones(len(rows)))
    depth = (normals * corners[:, 0]).sum(axis=1)[hit] / np.minimum((normals[hit] * rays).sum(axis=1), -1e-6)
    depth = np.clip(depth, corners[hit, :, 2].min(axis=1), corners[hit, :, 2].max(axis=1)) - _RADIUS
    return rows * camera.width + columns, depth, normals[hit] @ T_world_cam[:3, :3].T
