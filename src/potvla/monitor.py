"""From observations to tokens and a verdict: the one path that live runs, ``verify`` and ``collect`` share."""

from dataclasses import replace

from potvla.config import DEFAULT_CONFIG, MonitorConfig
from potvla.errors import PotvlaError
from potvla.memory import replanning, scheduler
from potvla.memory.delayed_masks import BackgroundSegmenter
from potvla.memory.object_memory import ObjectMemory
from potvla.memory.prompts import create_prompts
from potvla.observation import Observation
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.frame_clock import FrameClock
from potvla.perception.segmenter import Segmenter
from potvla.perception.validation import validate_frame
from potvla.plan.schema import Plan, Subtask
from potvla.plan.vocabulary import Reason, Recovery, Role
from potvla.predicates.vlm import VlmCallback, VlmClient
from potvla.supervisor.setback import Setback
from potvla.supervisor.supervisor import Supervisor
from potvla.supervisor.verdict import Status, Verdict
from potvla.tokens import Tokens, tokenize

_MAX_WARNING_COUNT = 20
_MAX_CAMERA_COUNT = 16


class Monitor:
    """Call ``update`` with each observation in turn, from one camera or several.

    Masks come with the observation or, where it has none, from ``segmenter``, which is called only while a track is
    in doubt, unless ``every_frame`` is set. In between, objects are followed by depth. With ``background``, as on a
    live robot, the segmenter runs in a thread and ``update`` never waits for it. The same goes for ``ask``, which
    answers the questions of ``ask`` predicates.
    """

    def __init__(
        self,
        plan: Plan,
        segmenter: Segmenter | None = None,
        *,
        every_frame: bool = False,
        background: bool = False,
        ask: VlmCallback | None = None,
        config: MonitorConfig = DEFAULT_CONFIG,
    ) -> None:
        self.plan, self.config = plan, config
        self.observation: Observation | None = None
        """The last frame, with the masks that the segmenter added."""
        self.late_masks: Observation | None = None
        """With ``background``: an earlier frame whose masks arrived during the last update."""
        self._segmenter, self._every_frame = segmenter, every_frame
        self._background = BackgroundSegmenter(segmenter) if segmenter and background else None
        partners = {name for subtask in plan.subtasks for name in subtask.role_objects.get(Role.HANDOVER_PARTNER, ())}
        self._memory = ObjectMemory(plan.objects, config, partners)
        self._vlm = VlmClient(ask, background) if ask else None
        self._supervisor = Supervisor(plan, config, self._vlm)
        self._clock = FrameClock(config)
        self._first_frame: DepthFrame | None = None
        self._is_validated: dict[str | None, bool] = {}
        self._needs_second_opinion = False
        self._warnings: tuple[str, ...] = ()
        self.snapshot = self._memory.create_snapshot()
        """The memory after the last frame, in that frame's base frame."""

    @property
    def subtask(self) -> Subtask:
        """The subtask to act on now."""
        return self._supervisor.subtask

    @property
    def needs_masks(self) -> bool:
        """Whether the next frame should be segmented."""
        return self._needs_second_opinion or scheduler.needs_masks(self._memory, self._list_judged_objects())

    @property
    def segmenting(self) -> float | None:
        """With ``background``: the timestamp of the frame that the segmenter is working on."""
        observation = self._background and self._background.pending_observation
        return observation.t if observation else None

    def update(self, observation: Observation) -> Verdict:
        """Take in a frame, and judge the plan."""
        self._validate_camera(observation)
        t, stale_reason, signature, clock_step = self._clock.register_frame(observation)
        self._collect_warnings(observation, clock_step)
        frame, self.late_masks = DepthFrame(observation, self.config, t), None
        self._first_frame = self._first_frame or frame
        if stale_reason is None:
            frame = self._segment_frame(frame)
            self._memory.update(frame)
            self.snapshot = self._memory.create_snapshot(signature)
        elif self._clock.has_other_camera(observation.camera_id, t):
            self.snapshot = self.snapshot.clear_detections()
        else:
            if self._memory.frame is not None and t > self._memory.frame.t:
                self._memory.predict(frame)
            self.snapshot = self._memory.create_snapshot().mark_stale(t, stale_reason)
        self.observation = frame.observation
        if self._vlm:
            self._vlm.image = observation.color
        verdict = self._supervisor.update(self.snapshot, observation.t, observation.fault, self._warnings)
        # A failure that only depth has shown is checked with masks before it is acted on.
        is_doubtful = verdict.status is Status.BLOCKED or verdict.reason is Reason.TOO_CLOSE_TO_TELL
        self._needs_second_opinion = is_doubtful and t - self._memory.segmented_t > self.config.failure_duration_s
        if verdict.recovery is Recovery.REGROUND:
            self._memory.regrounded_names = self._list_judged_objects()
        return verdict

    def tokens(self, subtask: Subtask | None = None) -> Tokens:
        """Return the paper's payload for the active subtask, or for the one given."""
        subtask = subtask or self.subtask
        payload = tokenize(self.snapshot, subtask.role_objects)
        payload["metadata"]["subtask"] = subtask.name
        return payload

    def bind(self, name: str, detection: int) -> None:
        """Correct a binding: ``name`` is the object under this detection of the last frame."""
        self._memory.bind(name, detection)
        self._reset_goals(name)

    def forget(self, name: str) -> None:
        """Drop all that is known of an object. Its name goes to the next mask that no other name has."""
        self._memory.forget(name)
        self._reset_goals(name)

    def setback(self, verdict: Verdict) -> Setback:
        """Return what a planner needs to know after the last frame, whose verdict this is."""
        assert self.observation is not None
        spares = replanning.list_spare_objects(self._memory)
        specs = {name: spec for name, (spec, _) in spares.items()}
        states = {**self.snapshot.objects, **{name: state for name, (_, state) in spares.items()}}
        return Setback(
            self.plan, self._supervisor.finished_names, verdict, specs, states, self.observation.color.copy()
        )

    def replan(self, plan: Plan) -> None:
        """Go on with a plan that keeps every object. The memory stays, and so do finished subtasks that it keeps."""
        objects = replanning.add_objects(self._memory, plan.objects, self._first_frame)
        self.plan = plan.model_copy(update={"objects": objects})
        if self._background:
            self._background.discard_fork()
        self._supervisor.replace_plan(self.plan)
        self.snapshot = self._memory.create_snapshot()

    def _list_judged_objects(self) -> frozenset[str]:
        """Return the names that the verdict now depends on, with each part's parent in its stead."""
        return frozenset(self.plan.objects[name].parent or name for name in self._supervisor.get_judged_objects())

    def _validate_camera(self, observation: Observation) -> None:
        """Check each camera's units and axes on its first frame that has enough depth."""
        camera_id = observation.camera_id
        if camera_id not in self._is_validated and len(self._is_validated) >= _MAX_CAMERA_COUNT:
            raise PotvlaError(f"camera_id: {camera_id!r} is a new one; expected at most {_MAX_CAMERA_COUNT} cameras")
        if not self._is_validated.get(camera_id):
            self._is_validated[camera_id] = validate_frame(DepthFrame(observation, self.config))

    def _collect_warnings(self, observation: Observation, clock_step: float) -> None:
        warnings = []
        if observation.fault and not (self.observation and self.observation.fault == observation.fault):
            warnings.append(f"safety stop at t = {observation.t:.2f} s: {observation.fault}")
        if clock_step:
            warnings.append(f"the clock stepped back by {clock_step:.2f} s, to t = {observation.t:.2f} s")
        self._warnings = (*self._warnings, *warnings)[:_MAX_WARNING_COUNT]

    def _segment_frame(self, frame: DepthFrame) -> DepthFrame:
        """Return the frame with masks, if it should have them and the loop may wait for them."""
        if self._background:
            memory, self.late_masks = self._background.collect_result()
            self._memory = memory or self._memory
            if self._background.pending_observation:
                self._background.buffer_frame(frame)
                return frame
        observation = frame.observation
        if not self._segmenter or observation.detections is not None or not (self._every_frame or self.needs_masks):
            return frame
        prompts = create_prompts(self._memory, frame)
        if self._background:
            self._background.submit_frame(self._memory, frame, prompts)
            return frame
        return DepthFrame(
            replace(observation, detections=self._segmenter.segment(observation, prompts)), self.config, frame.t
        )

    def _reset_goals(self, name: str) -> None:
        if self._background:
            self._background.discard_fork()
        self.snapshot = self._memory.create_snapshot()
        names = set(self._memory.get_group(name).names)
        self._supervisor.reset_goals(names | {part for part, spec in self.plan.objects.items() if spec.parent in names})
