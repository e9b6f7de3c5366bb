"""A chat server on loopback whose answers come from a function. For faults and timing, never for a model's quality."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from typing import Any


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes
    key: str

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def last_message(self) -> str:
        return self.json["messages"][-1]["content"]


@dataclass(frozen=True)
class Answer:
    body: object  # sent as JSON unless it is bytes
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def completion(content: str | None, finish_reason: str = "stop", **message: object) -> Answer:
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return Answer({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 20}})


@dataclass
class Served:
    url: str = ""
    calls: list[Call] = field(default_factory=list)
    in_flight: int = 0
    most_in_flight: int = 0


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


@contextmanager
def serve(script: Callable[[Call], Answer], latency_seconds: float = 0) -> Iterator[Served]:
    served, lock = Served(), Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def handle(self) -> None:
            with suppress(ConnectionError):  # a client may be killed
                super().handle()

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            call = Call(self.path, body, self.headers.get("Authorization", "").removeprefix("Bearer "))
            with lock:
                served.calls.append(call)
                served.in_flight += 1
                served.most_in_flight = max(served.most_in_flight, served.in_flight)
            time.sleep(latency_seconds)
            answer = script(call)
            with lock:
                served.in_flight -= 1
            data = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
            self.send_response(answer.status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": str(len(data)),
                **answer.headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST

        def log_message(self, *_: object) -> None:
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        served.url = f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield served
        finally:
            server.shutdown()
