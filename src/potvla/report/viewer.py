"""Rerun sinks: a file, a viewer, or a viewer during a live run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Queue

from potvla.errors import PotvlaError, needs_extra
from potvla.files import atomic_create
from potvla.observation import Observation
from potvla.report.viewer_process import ViewerProcess
from potvla.supervisor.verdict import Verdict

with needs_extra("view"):
    import rerun as rr

    from potvla.report.rerun_logger import RerunLogger

_CLOSE_TIMEOUT_S = 15.0
_BACKLOG = 50


@contextmanager
def open_file_sink(path: Path, title: str) -> Iterator[RerunLogger]:
    """Yield a logger that writes the new file ``path`` atomically."""
    if path.suffix != ".rrd":
        raise PotvlaError(f"{path}: expected a name that ends in .rrd, the extension of Rerun's files")
    with atomic_create(path, "remove it or choose another --save") as partial:
        stream = _create_stream(title)
        stream.save(partial)
        try:
            yield RerunLogger(stream)
            _flush(stream, str(path))
        finally:
            stream.disconnect()


@contextmanager
def open_viewer_sink(title: str) -> Iterator[RerunLogger]:
    """Yield a logger for a new viewer window, which stays open afterwards."""
    window, stream = ViewerProcess(), _create_stream(title)
    stream.connect_grpc(window.url)
    yield RerunLogger(stream)
    window.raise_if_failed()
    _flush(stream, "the viewer")


class LiveViewer:
    """Logs in a background thread. If the viewer falls behind or closes, frames are dropped."""

    def __init__(self, title: str) -> None:
        self._window, self._stream = ViewerProcess(), _create_stream(title)
        self._stream.connect_grpc(self._window.url)
        self._frames: Queue[tuple[Observation, Verdict] | None] = Queue()
        self._thread = threading.Thread(target=self._draw, daemon=True)
        self._thread.start()

    def add_frame(self, observation: Observation, verdict: Verdict) -> None:
        if self._frames.qsize() < _BACKLOG:
            self._frames.put((observation, verdict))

    def close(self) -> None:
        """Raises if the viewer has crashed or hangs."""
        self._frames.put(None)
        self._thread.join(_CLOSE_TIMEOUT_S)
        if self._thread.is_alive():
            self._window.kill_process()  # Else Rerun would keep this process from exiting.
            self._thread.join(_CLOSE_TIMEOUT_S)
            raise PotvlaError(f"Rerun's viewer was over {_CLOSE_TIMEOUT_S:g} s behind the run, and has been closed")
        self._window.raise_if_failed()

    def _draw(self) -> None:
        logger = RerunLogger(self._stream)
        while frame := self._frames.get():
            logger.log_frame(*frame)
        with suppress(PotvlaError):
            _flush(self._stream, "the viewer")


def _create_stream(title: str) -> rr.RecordingStream:
    stream = rr.RecordingStream("potvla")
    stream.send_recording_name(title)
    return stream


def _flush(stream: rr.RecordingStream, where: str) -> None:
    try:
        stream.flush()
    except RuntimeError as error:
        raise PotvlaError(f"{where} did not receive the complete run: {error}") from None
