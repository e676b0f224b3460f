"""An OpenAI-compatible server on loopback that plays a script."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

HANG = object()


def step(kind: str, target: str, **roles: str) -> dict[str, object]:
    return {"type": kind, "roles": {"target": target, **roles}}


def reply(*subtasks: object, **objects: str) -> str:
    return json.dumps({"objects": {name: {"query": query} for name, query in objects.items()}, "subtasks": subtasks})


@contextmanager
def serving(*script: object) -> Iterator[SimpleNamespace]:
    """Each entry is a model's text, an HTTP status, raw bytes or HANG. The last one repeats."""
    requests, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            key = self.headers["Authorization"]
            requests.append({**json.loads(self.rfile.read(int(self.headers["Content-Length"]))), "key": key})
            entry, status = script[min(len(requests), len(script)) - 1], 200
            if entry is HANG:
                over.wait()
                return
            if isinstance(entry, int):
                status, entry = entry, json.dumps({"error": {"message": f"refused {key}"}}).encode()
            elif not isinstance(entry, bytes):
                entry = json.dumps({"choices": [{"message": {"role": "assistant", "content": entry}}]}).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(entry)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield SimpleNamespace(url=url, options=("--endpoint", url, "--model", "mock"), requests=requests)
        finally:
            over.set()
            server.shutdown()
