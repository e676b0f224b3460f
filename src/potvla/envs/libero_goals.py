"""Converts a LIBERO task's BDDL goal to a plan.

It reads the parsed problem and the model, which places the fixtures. It never reads the simulator's state, so a plan
holds no pose of a movable object and no joint position.
"""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from potvla.envs.model_geometry import compute_vertices
from potvla.envs.model_names import format_query
from potvla.envs.robosuite_env import get_robosuite_env
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.plan.schema import Plan

Spec = dict[str, Any]

_VISUAL_GROUPS = (1,)
_MAX_ALIGNMENT_M = 0.03
"""LIBERO's limit for ``On`` between two objects."""
_REGION_FLOOR_MARGIN_M = 0.01
"""LIBERO lowers the floor of an ``In`` region by this much."""
_MAX_SURFACE_OFFSET_M = 0.025
"""A surface may be this far above its region's site, as the stove's burner is."""
_CLOSED_TOLERANCE_M = 0.01
_PANEL_EDGE_FRACTION = 0.15
_TIMEOUT_S = 3600.0
"""The environment's horizon ends an episode."""
_ORDER = {"turnon": 0, "turnoff": 0, "open": 1, "on": 2, "in": 2, "close": 3}
"""LIBERO's goals have no order. A rotation is measured from its subtask's start, and a closed drawer hides its load."""


def create_libero_plan(env: Any) -> Plan:
    """Return the plan of a LIBERO environment's goal. Call it after each reset, which moves the fixtures."""
    inner = get_robosuite_env(env)
    if not hasattr(inner, "parsed_problem"):
        raise PotvlaError(f"env: expected a LIBERO environment, got {type(inner).__name__}")
    return _GoalConverter(inner).create_plan()


class _GoalConverter:
    def __init__(self, env: Any) -> None:
        self._env, self._model = env, env.sim.model._model
        self._reference = mujoco.MjData(self._model)
        """The model with each joint at its reference position."""
        mujoco.mj_kinematics(self._model, self._reference)
        self._initial_state = [[word.lower() for word in fact] for fact in env.parsed_problem["initial_state"]]
        self._objects: dict[str, Spec] = {}
        self._contents: dict[str, list[Spec]] = {}
        """For each fixture, the ``contained`` goals in its regions."""

    def create_plan(self) -> Plan:
        problem, subtasks = self._env.parsed_problem, []
        for predicate, *args in sorted(problem["goal_state"], key=lambda goal: _ORDER.get(goal[0].lower(), -1)):
            if (kind := predicate.lower()) not in _ORDER:
                raise PotvlaError(f"BDDL goal {predicate!r}: expected one of {', '.join(_ORDER)}")
            subtask = getattr(self, f"_convert_{kind}")(*args)
            subtasks.append({"name": " ".join([kind, *args]), "preconditions": [], "timeout_s": _TIMEOUT_S, **subtask})
        return Plan.model_validate(
            {
                "task_id": Path(self._env.bddl_file_name).stem[:200],
                "instruction": " ".join(problem["language_instruction"]),
                "objects": self._objects,
                "subtasks": subtasks,
            }
        )

    def _convert_on(self, item: str, support: str) -> Spec:
        goals: list[Spec] = [{"kind": "supported", "args": ["target", "support"]}]
        if support not in self._env.object_sites_dict:
            goals.append({"kind": "aligned", "args": ["target", "support"], "value": _MAX_ALIGNMENT_M})
            name = self._add_object(support)
        elif (parent := self._get_parent(support)) in self._env.objects_dict:
            name = self._add_object(parent)
        else:
            low, high = self._get_site_bounds(support)
            name = self._add_region(support, low, high + (0, 0, _MAX_SURFACE_OFFSET_M))
        return {"type": "place", "roles": {"target": self._add_object(item), "support": name}, "goals": goals}

    def _convert_in(self, item: str, container: str) -> Spec:
        parent = self._get_parent(container)
        if container not in self._env.object_sites_dict or parent in self._env.objects_dict:
            name = self._add_object(parent)  # The coordinates of its region would be a movable object's pose.
        else:
            low, high = self._get_site_bounds(container)
            # LIBERO tests the item's origin, which is often its bottom, whereas `contained` tests its centre.
            high[2] = max(high[2], low[2] + self._get_center_offset(item) + 2 * _REGION_FLOOR_MARGIN_M)
            name = self._add_region(container, low - (0, 0, _REGION_FLOOR_MARGIN_M), high)
        goal = {"kind": "contained", "args": [self._add_object(item), name]}
        self._contents.setdefault(parent, []).append(goal)
        return {"type": "place", "roles": {"target": item, "destination": name}, "goals": [goal]}

    def _convert_open(self, name: str) -> Spec:
        joint_id, threshold = self._get_joint_id(name), self._get_threshold(name, "open")
        if self._model.jnt_type[joint_id] == int(mujoco.mjtJoint.mjJNT_HINGE) and not self._starts_as("open", name):
            return {**self._create_turn(joint_id, ">=", threshold), "type": "open"}
        return {"type": "open", **self._create_opening(name, ">=", threshold)}

    def _convert_close(self, name: str) -> Spec:
        contents = self._contents.get(self._get_parent(name), [])
        return {"type": "close", "preconditions": contents, **self._create_opening(name, "<=", _CLOSED_TOLERANCE_M)}

    def _convert_turnon(self, name: str) -> Spec:
        threshold = self._get_threshold(name, "turnon")
        if self._starts_as("turnon", name):  # Its angle is random, so it is known to be on only while it is not turned.
            return self._create_turn(self._get_joint_id(name), "<=", threshold / 2)
        return self._create_turn(self._get_joint_id(name), ">=", threshold)

    def _convert_turnoff(self, name: str) -> Spec:
        """The knob starts at a random angle, and only the burner's colour shows which angle is off."""
        question = f"Is the {format_query(name).rstrip(' 0123456789')} off, with no red glow on its burner?"
        roles = {"target": self._add_part(self._get_joint_id(name))}
        return {"type": "turn", "roles": roles, "goals": [{"kind": "ask", "question": question}]}

    def _create_turn(self, joint_id: int, op: str, angle: float) -> Spec:
        goals = [{"kind": "rotation", "args": ["target"], "op": op, "value": angle}, _create_release_goal()]
        return {"type": "turn", "roles": {"target": self._add_part(joint_id)}, "goals": goals}

    def _create_opening(self, name: str, op: str, travel: float) -> Spec:
        """The reference is the fixture's static box, out to the upper edge of the closed panel, where no handle is."""
        joint_id, fixture = self._get_joint_id(name), self._get_parent(name)
        panel = self._get_vertices(self._model.jnt_bodyid[joint_id])
        edge = panel[panel[:, 2] >= panel[:, 2].max() - _PANEL_EDGE_FRACTION * np.ptp(panel[:, 2])]
        points = np.concatenate([self._get_vertices(self._env.obj_body_id[fixture]), edge])
        reference = self._add_region(f"{name}_closed", points.min(axis=0), points.max(axis=0))
        goals = [{"kind": "opening", "args": ["target", "reference"], "op": op, "value": travel}]
        roles = {"target": self._add_part(joint_id), "reference": reference}
        return {"roles": roles, "goals": [*goals, _create_release_goal()]}

    def _add_object(self, name: str) -> str:
        self._objects[name] = {"query": format_query(self._env.get_object(name).root_body)}
        return name

    def _add_part(self, joint_id: int) -> str:
        name = str(self._model.body(self._model.jnt_bodyid[joint_id]).name)
        self._objects[name] = {"query": format_query(name)}
        return name

    def _add_region(self, name: str, low: Array, high: Array) -> str:
        self._objects[name] = {"region": {"min": low.round(4).tolist(), "max": high.round(4).tolist()}}
        return name

    def _get_parent(self, name: str) -> str:
        """Return the object or fixture that has this region, or else the name itself."""
        site = self._env.object_sites_dict.get(name)
        return str(site.parent_name if site and site.parent_name else name)

    def _get_joint_id(self, name: str) -> int:
        joints: list[str] = (self._env.object_sites_dict.get(name) or self._env.get_object(name)).joints or []
        if len(joints) != 1 or self._get_parent(name) not in self._env.fixtures_dict:
            raise PotvlaError(f"BDDL goal on {name!r}: expected a fixture or a region with one joint, got {joints}")
        return int(self._model.joint(joints[0]).id)

    def _get_threshold(self, name: str, state: str) -> float:
        """Return the least joint travel at which LIBERO takes a part to be in ``state``."""
        ranges = self._env.get_object(self._get_parent(name)).object_properties["articulation"]
        return float(np.abs(ranges[f"default_{state}_ranges"]).min())

    def _starts_as(self, state: str, name: str) -> bool:
        return [state, name.lower()] in self._initial_state

    def _get_site_bounds(self, name: str) -> tuple[Array, Array]:
        """Return the axis-aligned corners of a site. On a drawer, they cover its whole travel."""
        site, model = self._reference.site(name), self._model
        half = np.abs(site.xmat.reshape(3, 3)) @ model.site_size[site.id]
        centers = [site.xpos]
        joint_id = model.body_jntadr[model.site_bodyid[site.id]]
        if joint_id >= 0 and model.jnt_type[joint_id] == int(mujoco.mjtJoint.mjJNT_SLIDE):
            centers = [site.xpos + travel * self._reference.xaxis[joint_id] for travel in model.jnt_range[joint_id]]
        return np.min(centers, axis=0) - half, np.max(centers, axis=0) + half

    def _get_center_offset(self, item: str) -> float:
        """Return the distance from the item's origin to the centre of its box."""
        body_id = self._env.obj_body_id[item]
        points = self._get_vertices(body_id)
        return float(np.linalg.norm((points.min(axis=0) + points.max(axis=0)) / 2 - self._reference.xpos[body_id]))

    def _get_vertices(self, body_id: int) -> Array:
        return compute_vertices(self._model, self._reference, body_id, _VISUAL_GROUPS)


def _create_release_goal() -> Spec:
    return {"kind": "released", "args": ["target"]}
