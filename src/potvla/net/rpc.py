"""RPC over ZMQ, compatible with GR00T's server. A server without a token binds only to loopback."""

import hmac
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from ipaddress import ip_address
from typing import Any

import zmq

from potvla.errors import PotvlaError
from potvla.files import describe_unknown
from potvla.net import serialization

TOKEN_VARIABLE = "POTVLA_API_TOKEN"
Endpoints = Mapping[str, Callable[[Any], Any]]
_MAX_SOCKET_MESSAGE_BYTES = 8 * serialization.SIZE_LIMIT
"""ZMQ buffers a whole message before delivery, so a larger one disconnects the sender without a reply."""


def check_address(host: str, port: int) -> None:
    try:
        private = host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        raise PotvlaError(f"--host: expected an IP address, got {host!r}") from None
    if not 0 <= port < 2**16:
        raise PotvlaError(f"--port: expected 0 to 65535, got {port}")
    if not private and not os.environ.get(TOKEN_VARIABLE):
        raise PotvlaError(
            f"--host {host}: this address is not loopback, so set a token in {TOKEN_VARIABLE} on both sides"
        )


class RpcServer:
    """A request without an endpoint goes to the first. Port 0 selects a free port."""

    def __init__(self, endpoints: Endpoints, host: str, port: int) -> None:
        check_address(host, port)
        self._endpoints, self._token = endpoints, os.environ.get(TOKEN_VARIABLE)
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REP)
        options = {zmq.LINGER: 0, zmq.MAXMSGSIZE: _MAX_SOCKET_MESSAGE_BYTES, zmq.RCVHWM: 2, zmq.IPV6: int(":" in host)}
        for option, value in options.items():
            self._socket.setsockopt(option, value)
        try:
            self._socket.bind(f"tcp://{'127.0.0.1' if host == 'localhost' else host}:{port or '*'}")
        except zmq.ZMQError as error:
            self.close()
            raise PotvlaError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        self.address: str = self._socket.getsockopt_string(zmq.LAST_ENDPOINT).removeprefix("tcp://")

    def handle_request(self, timeout_s: float = 0.5) -> None:
        if self._socket.poll(round(1000 * timeout_s)):
            request, *more = self._socket.recv_multipart(copy=False)
            try:
                if more:
                    raise PotvlaError("expected a message of one part")
                message, dialect = serialization.unpack_with_dialect(request.buffer)
                reply = serialization.pack_message(self._reply(message), dialect)
            except Exception as error:  # A failed request must not end the server.
                reply = serialization.pack_message(
                    {"error": str(error) if isinstance(error, PotvlaError) else f"{error!r:.300}"}
                )
            self._socket.send(reply)

    def close(self) -> None:
        self._socket.close()

    def _reply(self, request: Any) -> Any:
        if not isinstance(request, dict):
            raise PotvlaError("expected a map with an endpoint")
        if self._token and not hmac.compare_digest(str(request.get("api_token")).encode(), self._token.encode()):
            raise PotvlaError("Unauthorized: Invalid API token")
        name = str(request.get("endpoint", next(iter(self._endpoints))))
        if name not in self._endpoints:
            raise PotvlaError(describe_unknown("endpoint", name, self._endpoints))
        return self._endpoints[name](request.get("data"))


@contextmanager
def serve_in_thread(endpoints: Endpoints, host: str, port: int) -> Iterator[str]:
    """Serves in a thread, and yields the address."""
    server, stop_event = RpcServer(endpoints, host, port), threading.Event()

    def serve() -> None:
        with closing(server):
            while not stop_event.is_set():
                server.handle_request(0.05)

    thread = threading.Thread(target=serve, name="server", daemon=True)
    thread.start()
    try:
        yield server.address
    finally:
        stop_event.set()
        thread.join()


class RpcClient:
    """Not thread-safe. A reply that arrives after the timeout is discarded."""

    def __init__(self, address: str, timeout_s: float) -> None:
        self.dialect: serialization.Dialect = "groot"
        self._timeout_s, self._token = timeout_s, os.environ.get(TOKEN_VARIABLE)
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REQ)
        self._socket = socket
        weakref.finalize(self, socket.close).atexit = False  # At exit, a thread may still be using it.
        socket.linger, socket.maxmsgsize, socket.ipv6 = 0, serialization.SIZE_LIMIT, "[" in address
        socket.req_relaxed = socket.req_correlate = True
        try:
            socket.connect(f"tcp://{address}")
        except zmq.ZMQError:
            raise PotvlaError(f"expected HOST:PORT, got {address!r}") from None

    def __call__(self, endpoint: str, data: Any = None, timeout_s: float | None = None) -> Any:
        timeout_s = timeout_s or self._timeout_s
        self._socket.rcvtimeo = self._socket.sndtimeo = round(1000 * timeout_s)
        request = {"endpoint": endpoint, "data": data, "api_token": self._token}
        try:
            self._socket.send(
                serialization.pack_message({key: value for key, value in request.items() if value}, self.dialect)
            )
            reply = serialization.unpack_message(self._socket.recv())
        except zmq.Again:
            raise PotvlaError(f"no answer within {timeout_s:g} s") from None
        if isinstance(reply, dict) and "error" in reply:
            raise PotvlaError(f"the server says: {reply['error']!s:.300}")
        return reply
