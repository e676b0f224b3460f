"""The control loop: observe, update the monitor, act."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace

from potvla.action import ActionChunk
from potvla.clock import ElapsedClock
from potvla.concurrency import run_in_thread
from potvla.errors import PotvlaError, SafetyStop
from potvla.monitor import Monitor
from potvla.observation import Observation
from potvla.plan.schema import Plan
from potvla.plan.vocabulary import Reason
from potvla.runtime.playback import ChunkPlayer, RealTimePlayer, SynchronousPlayer, make_hold_chunk
from potvla.runtime.protocols import Policy, PolicyRequest, ReturnBehavior, Robot, SearchBehavior
from potvla.runtime.safety import SafetyLayer
from potvla.runtime.sequencing import Decision, Phase, RunResult, ScheduleSequencer, VerdictSequencer
from potvla.supervisor.setback import Replanner
from potvla.supervisor.verdict import Verdict

MAX_REPLANS = 2
_STALE_CAMERA_TIMEOUT_S = 1.0
_SEARCH_HORIZON = 2
_INTERRUPTED = "interrupted by Ctrl-C"
FrameCallback = Callable[[Observation, Verdict], None]


class Executor:
    """Runs a plan once. However the run ends, the robot is stopped and ``on_frame`` has received every frame.

    With a ``schedule``, the verdict is ignored and each subtask runs for a fixed time. With ``real_time``, a thread
    sends commands during inference. After a failure the robot holds its pose while ``replanner`` runs. ``search``
    starts a motion for the recoveries ``reobserve`` and ``reground``; without it, the robot holds its pose for them.
    """

    def __init__(
        self,
        robot: Robot,
        policy: Policy,
        monitor: Monitor,
        safety: SafetyLayer,
        *,
        search: Callable[[Observation, Verdict], SearchBehavior] | None = None,
        on_frame: FrameCallback | None = None,
        schedule: Mapping[str, float] | None = None,
        real_time: bool = False,
        replanner: Replanner | None = None,
    ) -> None:
        self._robot, self._policy, self._monitor, self._safety = robot, policy, monitor, safety
        self._start_search, self._on_frame, self._real_time = search, on_frame, real_time
        self._sequencer = (
            VerdictSequencer(monitor, bool(replanner)) if schedule is None else ScheduleSequencer(monitor, schedule)
        )
        self._clock, self._frame_period_s = ElapsedClock(), safety.embodiment.frame_period_s
        self._search: SearchBehavior | None = None
        self._return: ReturnBehavior | None = None
        self._chunk_key: tuple[str, Phase] | None = None
        self._stale_frame_count = 0
        self._replanner, self._replan_count = replanner, 0
        self._next_plan: Future[Plan] | None = None

    def run(self) -> RunResult:
        safety = self._safety
        self._player: ChunkPlayer = (RealTimePlayer if self._real_time else SynchronousPlayer)(self._robot, safety)
        with on_interrupt(lambda: safety.stop(_INTERRUPTED)):
            try:
                while not safety.stop_reason:
                    if result := self._step():
                        return result
            except KeyboardInterrupt:
                safety.stop(_INTERRUPTED)
            except SafetyStop as error:
                safety.stop(str(error))
            finally:
                fault = safety.stop_reason
                safety.stop("the run has ended")
                self._player.close()
                with suppress(SafetyStop):  # The robot's own stop condition may still be active.
                    self._robot.send(safety.stop(""))
            # The last frame stores the fault, so that the recording replays to the same verdict.
            verdict = self._update_monitor(replace(self._robot.observe(), fault=fault))
            return RunResult(
                verdict.status, verdict.reason, verdict.detail, self._clock.elapsed_s, fault == _INTERRUPTED
            )

    def _step(self) -> RunResult | None:
        """Process one frame and send commands until the next. Return a result if the run has ended."""
        observation = self._robot.observe()
        verdict = self._update_monitor(observation)
        if self._safety.stop_reason:
            return None
        self._safety.observe(observation, list(self._monitor.snapshot.objects.values()))
        decision = self._sequencer.select_phase(verdict, self._clock.elapsed_s)
        if decision.phase is Phase.REPLANNING:
            return self._replan(observation, verdict)
        self._next_plan = self._return = None  # Both are obsolete if the failure has resolved itself.
        if decision.phase is Phase.FINISHED:
            return self._sequencer.make_result(verdict, self._clock.elapsed_s)
        if decision.phase is Phase.CONFIRMING:
            self._hold_pose()
        elif stale_reason := self._monitor.snapshot.stale:
            self._stale_frame_count += 1
            if self._stale_frame_count * self._frame_period_s > _STALE_CAMERA_TIMEOUT_S:
                raise SafetyStop(stale_reason)
            self._hold_pose()
        else:
            self._stale_frame_count = 0
            self._act(observation, verdict, decision)
        return None

    def _act(self, observation: Observation, verdict: Verdict, decision: Decision) -> None:
        if decision.phase is Phase.SEARCHING:
            if not self._start_search:
                return self._hold_pose()
            self._search = self._search or self._start_search(observation, verdict)
        elif self._search and not self._search.has_heading_error(observation):
            self._search = None
        key = decision.subtask.name, decision.phase
        if decision.discards_chunk or self._chunk_key != key or self._player.needs_chunk():
            self._player.start_chunk(*self._predict_chunk(observation, decision), observation.t)
            self._chunk_key = key
        self._player.wait_for_next_frame()

    def _replan(self, observation: Observation, verdict: Verdict) -> RunResult | None:
        """Wait one frame for a new plan. A simulated run blocks until the plan arrives."""
        failure, replanner = self._sequencer.make_result(verdict, self._clock.elapsed_s), self._replanner
        if not replanner or verdict.reason is Reason.SAFETY_STOP:
            return failure
        if not self._next_plan:
            if self._replan_count == MAX_REPLANS:
                return replace(failure, detail=f"{verdict.detail}; {MAX_REPLANS} new plans did not help")
            if self._return_to_search_start(observation):
                return None
            context = self._monitor.setback(verdict)
            self._replan_count, self._next_plan = self._replan_count + 1, run_in_thread(lambda: replanner(context))
        while not (self._real_time or self._safety.stop_reason or self._next_plan.done()):
            wait([self._next_plan], self._frame_period_s)
        if self._next_plan.done():
            try:
                self._monitor.replan(self._next_plan.result())
            except PotvlaError as error:
                return replace(failure, detail=f"{verdict.detail}; there is no new plan: {error}")
            self._next_plan = None
        self._hold_pose()
        return None

    def _return_to_search_start(self, observation: Observation) -> bool:
        """Play one frame of the return motion. Return False if it is finished or the frame is stale."""
        if self._search:
            self._return, self._search = self._search.start_return(observation), None
        if not self._return or self._return.is_finished(observation) or self._monitor.snapshot.stale:
            self._return = None
            return False
        self._play_one_frame(self._return.predict_chunk(observation, self._safety.command), _SEARCH_HORIZON)
        return True

    def _hold_pose(self) -> None:
        self._play_one_frame(make_hold_chunk(self._safety.command, self._frame_period_s), 1)

    def _play_one_frame(self, chunk: ActionChunk, horizon: int) -> None:
        self._chunk_key = None
        self._player.start_chunk(chunk, horizon)
        self._player.wait_for_next_frame()

    def _update_monitor(self, observation: Observation) -> Verdict:
        verdict = self._monitor.update(observation)
        self._clock.update(observation.t)
        if self._on_frame:
            self._on_frame(self._monitor.observation or observation, verdict)
        return verdict

    def _predict_chunk(self, observation: Observation, decision: Decision) -> tuple[ActionChunk, int]:
        """Return the next chunk and its horizon, from the search motion or the policy."""
        monitor, command, subtask = self._monitor, self._safety.command, decision.subtask
        if self._search:
            return self._search.predict_chunk(
                observation, command, found=decision.phase is Phase.ACTING
            ), _SEARCH_HORIZON
        request = PolicyRequest(
            observation,
            command,
            monitor.plan,
            subtask,
            monitor.tokens(subtask),
            monitor.snapshot,
            self._safety.embodiment,
        )
        try:
            return self._policy.predict_chunk(request), subtask.horizon
        except PotvlaError as error:
            raise SafetyStop(f"the policy failed: {error}") from error
        except Exception as error:
            raise SafetyStop(f"the policy raised {type(error).__name__}: {error}") from error


@contextmanager
def on_interrupt(action: Callable[[], object]) -> Iterator[None]:
    """Ctrl-C calls ``action`` instead of raising in the middle of a frame; a second one raises, for a hung policy."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        action()

    previous = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
