"""Fewer triangles, which dominate the time of software rendering. Collisions do not read them."""

import mujoco
import numpy as np

_ROBOT_CELL_M, _OBJECT_CELL_M = 0.01, 0.002


def decimate_meshes(model: mujoco.MjModel, robot_body: str) -> None:
    """Merge each mesh's vertices within a grid cell, and drop the triangles that collapse."""
    is_robot = model.body_rootid[model.geom_bodyid] == model.body(robot_body).rootid
    robot_mesh_ids = set(model.geom_dataid[is_robot].tolist())
    for mesh_id in np.flatnonzero(model.mesh_facenum > 2000):
        vertices = model.mesh_vert[model.mesh_vertadr[mesh_id] :][: model.mesh_vertnum[mesh_id]]
        cells = np.floor(vertices / (_ROBOT_CELL_M if mesh_id in robot_mesh_ids else _OBJECT_CELL_M)).astype(np.int64)
        _, first, inverse = np.unique(cells @ (1, 2**20, 2**40), return_index=True, return_inverse=True)
        rows = model.mesh_faceadr[mesh_id] + np.arange(model.mesh_facenum[mesh_id])
        model.mesh_face[rows] = faces = first[inverse][model.mesh_face[rows]]
        kept = rows[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
        for table in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
            table[rows[: len(kept)]] = table[kept]
        model.mesh_facenum[mesh_id] = len(kept)
