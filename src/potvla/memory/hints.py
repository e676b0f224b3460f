"""Where the task file says that an object is, in the first frame."""

import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.segmenter import Prompt
from potvla.plan.schema import ObjectSpec


class PixelHint:
    """Anchored in the world by the first frame's depth, so that it still holds if that frame's mask is missed."""

    def __init__(self, name: str, spec: ObjectSpec, frame: DepthFrame) -> None:
        assert spec.pixel is not None
        (u, v), camera = spec.pixel, frame.camera
        if not (0 <= u < camera.width and 0 <= v < camera.height):
            key = f"objects.{name}.{'point' if spec.point else 'box'}"
            raise PotvlaError(f"{key}: expected pixels within the {camera.width} x {camera.height} image")
        self._name, self._spec, radius = name, spec, max(2, camera.width // 200)
        depth = frame.get_depth(*(slice(max(int(x) - radius, 0), int(x) + radius) for x in (v, u)))
        z = np.median(depth[depth > 0]) if depth.any() else 1.0
        self._point: Array = frame.unproject_pixels(np.array([u]), np.array([v]), np.array([z]))

    def get_pixel(self, frame: DepthFrame) -> tuple[float, float]:
        u, v = frame.project_points(self._point)[0][0].tolist()
        return u, v

    def create_prompt(self, frame: DepthFrame) -> Prompt:
        spec, (u, v) = self._spec, self.get_pixel(frame)
        assert spec.pixel is not None
        du, dv = u - spec.pixel[0], v - spec.pixel[1]
        box = spec.box and (spec.box[0] + du, spec.box[1] + dv, spec.box[2] + du, spec.box[3] + dv)
        return Prompt(self._name, spec.query, box, spec.point and (u, v))
