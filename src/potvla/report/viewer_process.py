"""Starts Rerun's viewer on loopback, with analytics disabled.

Rerun's ``spawn`` would leave analytics on, and send the run to any process on its default port.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from contextlib import suppress

from potvla.errors import PotvlaError

_LOOPBACK = "127.0.0.1"
_START_TIMEOUT_S = 30.0
_NO_WINDOW = "`potvla view RUN --save FILE.rrd` needs no window"


class ViewerProcess:
    """The viewer outlives this process, and does not receive its SIGINT."""

    def __init__(self) -> None:
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise PotvlaError(f"there is no display for Rerun; {_NO_WINDOW}")
        with socket.create_server((_LOOPBACK, 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"rerun+http://{_LOOPBACK}:{port}/relay"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._log.close)
        self._process = subprocess.Popen(
            [sys.executable, "-m", "rerun_cli", "--bind", _LOOPBACK, "--port", str(port), "--hide-welcome-screen"],
            env=os.environ | {"CI": "true", "NO_COLOR": "1"},  # CI is the one variable that turns its analytics off.
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        deadline = time.monotonic() + _START_TIMEOUT_S
        while time.monotonic() < deadline:
            self.raise_if_failed()
            with suppress(OSError), socket.create_connection((_LOOPBACK, port), 1):
                return
            time.sleep(0.05)
        self.kill_process()
        raise PotvlaError(f"Rerun's viewer did not answer within {_START_TIMEOUT_S:g} s; {_NO_WINDOW}")

    def raise_if_failed(self) -> None:
        """Raise if the viewer has failed. It listens before it opens its window, so it may fail after connecting."""
        if code := self._process.poll():
            self._log.seek(0)
            last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2][-300:]
            raise PotvlaError(f"Rerun's viewer ended with code {code} ({last_line}); {_NO_WINDOW}")

    def kill_process(self) -> None:
        """Kill the launcher's process group, which includes the viewer."""
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(self._process.pid)], capture_output=True)
        elif self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
