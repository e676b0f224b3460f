"""Made-up RGB-D frames of known scenes, drawn by a ray tracer that shares no code with the product's."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.spatial.transform import Rotation

from potvla import Camera, Detection, Hand, Monitor, Observation
from potvla.plan.schema import Plan

TABLE = 0.75
CAMERA = Camera(240, 180, 200.0, 200.0, 119.5, 89.5, 0.001)


def make_planar_frame(x=0.0, y=0.0, z=0.0, yaw=0.0):
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_euler("z", yaw).as_matrix(), (x, y, z)
    return T


def camera_pose(pitch=0.85, x=0.0, z=1.3):
    T = make_planar_frame(x=x, z=z)
    T[:3, :3] = Rotation.from_euler("y", pitch).as_matrix() @ [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
    return T


@dataclass(frozen=True)
class Body:
    query: str | None
    """None for something that no segmenter reports."""
    shape: str
    x: float
    y: float
    size: tuple
    lift: float = 0.0
    """Of its foot above the table."""
    yaw: float = 0.0
    roll: float = 0.0
    """About its centre, before the yaw."""

    @property
    def centre(self):
        return np.array([self.x, self.y, TABLE + self.lift + self.size[2] / 2])

    def at(self, x=None, y=None, lift=None):
        return replace(self, **{k: v for k, v in {"x": x, "y": y, "lift": lift}.items() if v is not None})

    def hit(self, origin, rays):
        turn = Rotation.from_euler("xz", (self.roll, self.yaw)).as_matrix()
        origin, rays, half = (origin - self.centre) @ turn, rays @ turn, np.array(self.size) / 2
        if self.shape == "ball":
            return _round(origin, rays, half[0])[0]
        if self.shape == "block":
            return _block(origin, rays, half)
        if self.shape in ("can", "bowl"):
            return _tube(origin, rays, half, lid=self.shape == "can")
        if self.shape == "flared":
            return _intersect_cone(origin, rays, half)
        x, y, z = half
        walls = [((0, 0, 0.003 - z), (x, y, 0.003))]
        walls += [((s * (x - 0.003), 0, 0), (0.003, y, z)) for s in (-1, 1)]
        walls += [((0, s * (y - 0.003), 0), (x, 0.003, z)) for s in (-1, 1)]
        return np.min([_block(origin - centre, rays, np.array(wall)) for centre, wall in walls], axis=0)


def _block(origin, rays, half):
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = np.stack([(-half - origin) / rays, (half - origin) / rays])
    enter, leave = ends.min(axis=0).max(axis=1), ends.max(axis=0).min(axis=1)
    return np.where((enter < leave) & (enter > 0), enter, np.inf)


def _round(origin, rays, radius):
    a, b = (rays * rays).sum(axis=1), rays @ origin
    with np.errstate(invalid="ignore", divide="ignore"):
        root = np.sqrt(b * b - a * (origin @ origin - radius**2))
        return [np.where(t > 0, t, np.inf) for t in ((-b - root) / a, (-b + root) / a)]


def _tube(origin, rays, half, lid):
    with np.errstate(invalid="ignore", divide="ignore"):
        hits = [
            np.where(abs(origin[2] + t * rays[:, 2]) < half[2], t, np.inf)
            for t in _round(origin[:2], rays[:, :2], half[0])
        ]
        t = ((half[2] if lid else 0.004 - half[2]) - origin[2]) / rays[:, 2]
        on_disc = (t > 0) & (np.linalg.norm(origin[:2] + t[:, None] * rays[:, :2], axis=1) < half[0])
    return np.min([*hits, np.where(on_disc, t, np.inf)], axis=0)


def _intersect_cone(origin, rays, half):
    """An open bowl whose floor has 0.4 times the radius of its rim."""
    slope, scale = 0.3 * half[0] / half[2], np.array([1, 1, -1])
    start, directions = (origin + (0, 0, 0.7 * half[0] / slope)) * (1, 1, slope), rays * (1, 1, slope)
    a, b, c = (directions**2 * scale).sum(axis=1), directions @ (start * scale), start**2 @ scale
    with np.errstate(invalid="ignore"):
        roots = [(-b + sign * np.sqrt(b * b - a * c)) / a for sign in (-1, 1)]
        walls = [np.where((t > 0) & (abs(origin[2] + t * rays[:, 2]) < half[2]), t, np.inf) for t in roots]
    floor = _tube(origin + (0, 0, half[2] - 0.002), rays, (0.4 * half[0], 0.4 * half[0], 0.002), lid=True)
    return np.min([*walls, floor], axis=0)


def ball(x, y, lift=0.0, query="ball", size=0.066):
    return Body(query, "ball", x, y, (size,) * 3, lift)


def block(x, y, size, lift=0.0, yaw=0.0, query="block"):
    return Body(query, "block", x, y, size, lift, yaw)


def basket(x=0.5, y=-0.1, yaw=0.0, size=(0.2, 0.2, 0.07)):
    return Body("basket", "basket", x, y, size, 0.0, yaw)


def make_occluder(over):
    """A board that hangs between the camera and a body."""
    x, y, z = (over.centre + (0, 0, 1.3)) / 2
    return Body(None, "block", x, y, (0.09, 0.07, 0.01), z - TABLE)


def hand(body_or_point, holding):
    point = body_or_point.centre if isinstance(body_or_point, Body) else body_or_point
    return {"right": Hand(make_planar_frame(*point), holding)}


AWAY = hand((0.1, -0.3, 1.1), False)


@lru_cache(maxsize=4)
def _make_rays(camera, pose):
    T = np.frombuffer(pose).reshape(4, 4)
    v, u = np.mgrid[: camera.height, : camera.width].reshape(2, -1)
    directions = np.column_stack([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones(len(u))])
    return T[:3, 3], directions @ T[:3, :3].T


@lru_cache(maxsize=32)
def _trace_body(body, camera, pose):
    """Return the body's depth at each pixel. ``pose`` is the camera's 4 x 4 matrix, as bytes."""
    return body.hit(*_make_rays(camera, pose))


class SceneRenderer:
    """Each shot is the next frame of a stream: later in time, with new noise and shuffled masks."""

    def __init__(self, camera=CAMERA, T_base_cam=None, dt=0.2, noise=0.001, seed=0):
        self.camera, self.dt, self.noise, self.t = camera, dt, noise, -dt
        self.T_base_cam = camera_pose() if T_base_cam is None else T_base_cam
        self.rng = np.random.default_rng(seed)
        self.shown = []
        """The bodies under the last shot's detections, in their order."""

    def render_frame(self, *bodies, base=None, hands=None, odometry=True, segmented=True):
        camera, base = self.camera, np.eye(4) if base is None else base
        pose = (base @ self.T_base_cam).tobytes()
        table = Body(None, "block", 0.5, 0.0, (1.0, 1.2, 0.05), -0.05)
        floor = Body(None, "block", 0.0, 0.0, (12.0, 12.0, 0.05), -0.8)
        hits = np.array([_trace_body(body, camera, pose) for body in (*bodies, table, floor)])
        size = (camera.height, camera.width)
        nearest, z = hits.argmin(axis=0).reshape(size), hits.min(axis=0).reshape(size)
        nearest[np.isinf(z)] = len(bodies)
        z = np.where(np.isfinite(z), z + self.rng.normal(0, self.noise, size), 0)
        order = [i for i in self.rng.permutation(len(bodies)) if bodies[i].query and (nearest == i).sum() > 15]
        self.t, self.shown = round(self.t + self.dt, 6), [bodies[i] for i in order]
        return Observation(
            t=self.t,
            camera=camera,
            color=np.repeat((60 + 45 * (len(bodies) - nearest + 1) % 190).astype(np.uint8)[..., None], 3, axis=2),
            depth=np.rint(z / camera.depth_scale).astype(np.uint16),
            T_base_cam=self.T_base_cam,
            T_world_base=base if odometry else None,
            hands=hands or {},
            detections=[Detection(bodies[i].query, nearest == i, 0.9) for i in order] if segmented else None,
        )


def plan(objects, *subtasks):
    specs = {name: spec if isinstance(spec, dict) else {"query": spec} for name, spec in objects.items()}
    named = [{"name": f"step {i}", **subtask} for i, subtask in enumerate(subtasks)]
    return Plan.model_validate({"task_id": "test", "objects": specs, "subtasks": named})


def pick(target="ball", **more):
    return {"type": "pick", "roles": {"target": target}, **more}


def place(target="ball", destination="basket", **more):
    return {"type": "place", "roles": {"target": target, "destination": destination}, **more}


def ball_to_basket(**more):
    return Monitor(plan({"ball": "ball", "basket": "basket"}, place(**more)))


def make_tracking_monitor(**objects):
    return Monitor(plan(objects, {"type": "check", "roles": {"target": next(iter(objects))}, "timeout_s": 1e6}))


def evaluate_predicate(kind, *bodies, hands=None, renderer=None, **more):
    """The reading of one predicate over the bodies, from one frame."""
    names = [body.query for body in bodies]
    goal = {"kind": kind, "args": names, "stable": 1, **more}
    monitor = Monitor(
        plan(dict(zip(names, names, strict=True)), {"type": "check", "roles": {"target": names[0]}, "goals": [goal]})
    )
    return monitor.update((renderer or SceneRenderer()).render_frame(*bodies, hands=hands)).readings[0]
