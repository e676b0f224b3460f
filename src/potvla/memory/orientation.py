"""Chooses a box's rotation. A rigid object keeps its extents, so a view that does not fit them shows a rotation."""

import math
from itertools import permutations

import numpy as np

from potvla.geometry import Array
from potvla.memory.box_filter import BoxEstimate
from potvla.perception.faces import Faces
from potvla.perception.measurement import Measurement, Shape

_UPRIGHT_COSINE = 0.9995
_SWITCH_COST_M = 0.003
"""What a new rotation must gain over the predicted one."""
_TILT_COST_M = 0.008
"""The gravity prior: what a tilted rotation must gain over an upright one."""
_ANGLE_COST_FRACTION = 0.03
"""Of the box's diagonal. Among equally good rotations, such as those of a cube, the nearest wins."""
_MAX_REFINEMENT_ANGLE = 2 - 2 * math.cos(math.pi / 4)
"""Three minus the trace of a rotation by 45 degrees."""
_UNKNOWN_EXTENT_WEIGHT = 0.2


def is_level(rotation: Array) -> bool:
    """Whether one of the axes is vertical."""
    return max(map(abs, rotation[2].tolist())) > _UPRIGHT_COSINE


def compute_misfit(estimate: BoxEstimate, faces: Faces, order: tuple[int, ...] = (0, 1, 2)) -> float:
    """Sum by how much measured sizes contradict the extents, in metres. Measured axis ``order[k]`` is the box's k."""
    sizes, observed, known, misfit = faces.size, faces.is_observed, estimate.is_known, 0.0
    for axis, (extent, source) in enumerate(zip(estimate.extent, order, strict=True)):
        excess = sizes[source] - extent
        if excess > 0:
            misfit += excess * (1.0 if known[axis] and known[axis + 3] else _UNKNOWN_EXTENT_WEIGHT)
        elif observed[source] and observed[source + 3]:
            misfit += max(-excess - faces.underside_depth / 2, 0.0)
    return misfit


def select_rotation(
    estimate: BoxEstimate, measurement: Measurement, faces: Faces, tolerance: float, may_tumble: bool, is_held: bool
) -> Array | None:
    """Return a rotation that explains ``measurement`` better than the estimate's, which gave ``faces``, or None.

    Without ``may_tumble``, only the nearest level rotation is considered. A hand overrules the gravity prior.
    """
    best_rotation, upright = None, measurement.upright_fit
    angle_cost = _ANGLE_COST_FRACTION * math.hypot(*estimate.extent)
    best_cost = (
        compute_misfit(estimate, faces)
        - _SWITCH_COST_M
        + 2 * _TILT_COST_M * (not (is_held or is_level(estimate.rotation)) and measurement.tilted_fit is None)
    )
    best_cost -= tolerance * is_held
    for is_tilted in (False, True):
        if is_tilted and (
            not may_tumble
            or (best_cost < tolerance and is_level(estimate.rotation if best_rotation is None else best_rotation))
        ):
            break
        if fit := measurement.tilted_fit if is_tilted else upright:
            alignment = np.abs(estimate.rotation.T @ fit.rotation).tolist()
            for order in permutations(range(3)):
                # The gravity prior does not charge for a turn about the vertical, which the fit measures.
                angle = 3 - sum(alignment[axis][source] for axis, source in enumerate(order))
                vertical_axis = order.index(2)
                tumble = 1 - alignment[vertical_axis][2]
                cost = (
                    compute_misfit(estimate, fit.faces, order)
                    + angle_cost * (tumble + angle / 4)
                    + _TILT_COST_M * (is_tilted and is_level(estimate.rotation))
                )
                if cost < best_cost and (may_tumble or angle < _MAX_REFINEMENT_ANGLE):
                    best_cost, best_rotation = cost, _align_signs(fit.rotation[:, order], estimate.rotation)
    return best_rotation


def is_tighter(measurement: Measurement, faces: Faces, estimate: BoxEstimate) -> bool:
    """Whether a view of most of an object has a far smaller upright box along its own axes than ``faces`` has.

    A first glimpse of one corner gives a wrong yaw, and a box that later views fit inside. A level box around an item
    that was first seen leaning becomes a tilted one when a hand rights the item.
    """
    fit = measurement.upright_fit
    is_complete = all(fit.faces.is_observed[:2] + fit.faces.is_observed[3:5]) or not all(estimate.is_known)
    if not is_complete or fit.faces.diagonal <= 0.6 * math.hypot(*estimate.extent):
        return False
    volume_ratio = math.prod(fit.faces.size) / max(math.prod(faces.size), 1e-12)
    if is_level(estimate.rotation):
        return fit.shape is Shape.BOX and volume_ratio < 0.85
    return volume_ratio < 0.8 and measurement.tilted_fit is None


def _align_signs(axes: Array, reference: Array) -> Array:
    """Flip columns of ``axes`` to get the proper rotation that is nearest to ``reference``."""
    cosines = np.einsum("ij,ij->j", axes, reference)
    signs = np.where(cosines < 0, -1.0, 1.0)
    if np.linalg.det(axes * signs) < 0:
        signs[np.abs(cosines).argmin()] *= -1
    return axes * signs
