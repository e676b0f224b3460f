"""Prints, records and reports a run, in simulation or on a robot."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from potvla.cli.output import CommandResult, print_status
from potvla.cli.status_printer import StatusPrinter
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.monitor import Monitor
from potvla.observation import Observation
from potvla.plan.file import plan_text
from potvla.plan.schema import Plan
from potvla.recording.monitor_config import CONFIG_FILE, dump_monitor_config
from potvla.recording.writer import RecordingWriter
from potvla.report.output_directory import REPORT, TASK, open_recording_directory
from potvla.report.page import Report
from potvla.runtime.sequencing import RunResult
from potvla.supervisor.verdict import Status, Verdict


class RunSession:
    """A context manager. ``finish_run`` commits the output; an interrupted run's stays unfinished."""

    def __init__(self, monitor: Monitor, out: Path | None, view: bool = False) -> None:
        self._monitor, self.printer, self._report = monitor, StatusPrinter(), Report(monitor.plan)
        self._pending_frames: deque[tuple[Observation, Verdict, Array | None]] = deque()
        self._stored: Plan | None = None
        self._warnings: tuple[str, ...] = ()
        self._output, self._recording, self._live = None, None, None
        with ExitStack() as stack:
            if out:
                self._output = stack.enter_context(open_recording_directory(out, REPORT, TASK, CONFIG_FILE, live=True))
                self._recording = RecordingWriter(self._output.staging_path, allow_clock_reset=True)
                self._output.write_file(CONFIG_FILE, dump_monitor_config(monitor.config))
                self._store_plan()
            if view:
                from potvla.report.viewer import LiveViewer

                self._live = LiveViewer(monitor.plan.task_id)
            self._transaction = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abort_transaction()

    def add_frame(self, observation: Observation, verdict: Verdict, external_image: Array | None = None) -> None:
        """Print and store a frame. A frame that is being segmented is buffered until its masks arrive."""
        self.printer.print_verdict(verdict)
        self._warnings = verdict.warnings
        if self._live:
            self._live.add_frame(observation, verdict)
        if late := self._monitor.late_masks:
            self._pending_frames = deque(
                (replace(frame, detections=late.detections) if frame.t == late.t else frame, pending_verdict, image)
                for frame, pending_verdict, image in self._pending_frames
            )
        self._pending_frames.append((observation, verdict, external_image))
        while self._pending_frames and self._pending_frames[0][0].t != self._monitor.segmenting:
            self._store(*self._pending_frames.popleft())

    def finish_run(
        self, result: RunResult, success: bool | None, events: Sequence[tuple[float, str]] = ()
    ) -> CommandResult:
        """Write the report and return the command's result. ``success`` is the simulator's ground truth."""
        data = {
            "status": result.status,
            "reason": result.reason,
            "detail": result.detail,
            "success": success,
            "warnings": self._warnings,
        }
        text = f"{result.status}: {result.detail}."
        if success is not None:
            text += f" By the simulator's ground truth, the task {'succeeded' if success else 'failed'}."
        text += "".join(f"\nWarning: {warning}" for warning in self._warnings)
        if self._output:
            while self._pending_frames:
                self._store(*self._pending_frames.popleft())
            self._output.write_file(REPORT, self._report.render_html(result.status, result.detail, success, events))
            report_path = (self._output.staging_path if result.interrupted else self._output.path) / REPORT
            if self._recording and (self._recording.frame_count or not result.interrupted):
                data["report"], text = str(report_path), f"{text}\nWatch it: {report_path}"
            self._store_plan()
        self._abort_transaction() if result.interrupted else self._transaction.close()
        if self._live:
            try:
                self._live.close()
            except PotvlaError as error:  # A viewer failure does not change the verdict.
                print_status(f"potvla: {error}")
        seconds = "seconds" if success is None else "sim_seconds"
        return CommandResult({**data, seconds: result.seconds}, text, int(result.status is not Status.DONE))

    def _abort_transaction(self) -> None:
        """Release the output directory without a commit. This has no effect after a commit."""
        self._transaction.__exit__(GeneratorExit, GeneratorExit(), None)

    def _store_plan(self) -> None:
        """Store the current plan, since the final verdict refers to the last one."""
        if self._output and self._stored is not self._monitor.plan:
            self._stored = self._monitor.plan
            self._output.write_file(TASK, plan_text(self._stored))

    def _store(self, observation: Observation, verdict: Verdict, external_image: Array | None) -> None:
        if self._recording:
            self._recording.add(observation)
            self._report.add_frame(observation, verdict, external_image)
