"""A webhook receiver on loopback, whose behaviour a test can change."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

RESPONSE_MARKER = "Zq7response4Xv"


class ReceivedRequest(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes
    behaviour: int | str


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        behaviour = receiver.behaviour
        receiver.requests.append(ReceivedRequest(self.path, dict(self.headers), body, behaviour))
        with suppress(OSError):
            if behaviour == "hang":
                receiver.stop_event.wait()
            elif behaviour == "trickle":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nPadding: ")
                while not receiver.stop_event.wait(0.05):
                    self.wfile.write(b"x")
            elif behaviour == "malformed":
                self.wfile.write(f"{RESPONSE_MARKER}\r\n\r\n".encode())
            else:
                self.send_response(behaviour, RESPONSE_MARKER)
                self.send_header("Location", f"{receiver.url}/redirected")
                self.end_headers()
                self.wfile.write(RESPONSE_MARKER.encode())

    def log_message(self, *_):
        pass


class WebhookReceiver(ThreadingHTTPServer):
    """`behaviour` is an HTTP status, "hang", "trickle" or "malformed"."""

    def __init__(self, behaviour=200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behaviour, self.requests, self.stop_event = behaviour, [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    @property
    def accepted_events(self):
        return [json.loads(request.body) for request in self.requests if request.behaviour == 200]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop_event.set()
        self.shutdown()
        self.server_close()
