"""The shapes of a MuJoCo model's bodies, as points."""

import itertools
from collections.abc import Collection

import mujoco
import numpy as np

from potvla.geometry import Array

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


def list_welded_bodies(model: mujoco.MjModel, body_id: int) -> list[int]:
    """Return a body and its descendants that no joint separates from it."""
    body_ids = [body_id]
    for child_id in range(body_id + 1, model.nbody):
        if model.body_parentid[child_id] in body_ids and not model.body_jntnum[child_id]:
            body_ids.append(child_id)
    return body_ids


def compute_vertices(model: mujoco.MjModel, data: mujoco.MjData, body_id: int, geom_groups: Collection[int]) -> Array:
    """Return (N, 3) world points of a body and those welded to it: mesh vertices, and other geoms' box corners."""
    points = []
    is_selected = np.isin(model.geom_bodyid, list_welded_bodies(model, body_id))
    for geom_id in np.flatnonzero(is_selected & np.isin(model.geom_group, list(geom_groups))):
        if model.geom_type[geom_id] == int(mujoco.mjtGeom.mjGEOM_MESH):
            mesh_id = model.geom_dataid[geom_id]
            local = model.mesh_vert[model.mesh_vertadr[mesh_id] :][: model.mesh_vertnum[mesh_id]]
        else:
            local = model.geom_aabb[geom_id, :3] + _CORNERS * model.geom_aabb[geom_id, 3:]
        points.append(local @ data.geom_xmat[geom_id].reshape(3, 3).T + data.geom_xpos[geom_id])
    return np.concatenate(points)
