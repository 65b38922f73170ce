"""A steady load of scoring requests that records every response, to check that a fault loses none."""

import http.client
import itertools
import json
import threading
import time
import uuid
from collections import Counter

from tests.support.deployment import wait_until


class TrafficGenerator:
    """Each client repeats a request, under the same idempotency key, until it is answered. Use it in a `with`."""

    def __init__(self, port, key, applications, client_count=8, timeout_seconds=600):
        self.responses = {}  # response bodies, by idempotency key
        self.statuses = Counter()  # None counts connections that failed
        self.max_error_seconds = 0.0
        self._port, self._key, self._applications = port, key, applications
        self._stop_event, self._counter_lock = threading.Event(), threading.Lock()
        self._deadline = time.monotonic() + timeout_seconds
        self._threads = [threading.Thread(target=self._run_client, daemon=True) for _ in range(client_count)]

    def _run_client(self):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)
        for application in itertools.cycle(self._applications):
            if self._stop_event.is_set() or time.monotonic() > self._deadline:
                break
            key = str(uuid.uuid4())
            while not self._send_request(connection, key, application) and time.monotonic() < self._deadline:
                time.sleep(0.05)
        connection.close()

    def _send_request(self, connection, key, application):
        headers = {"Authorization": f"Bearer {self._key}", "Idempotency-Key": key}
        started = time.monotonic()
        try:
            connection.request("POST", "/score", json.dumps({"application": application}).encode(), headers)
            response = connection.getresponse()
            status, body = response.status, response.read()
        except OSError, http.client.HTTPException:
            connection.close()
            status = None
        with self._counter_lock:
            self.statuses[status] += 1
            if status == 200:
                self.responses[key] = body.decode()
            elif status:
                self.max_error_seconds = max(self.max_error_seconds, time.monotonic() - started)
        return status == 200

    def wait_for_responses(self, count, status=200):
        """Wait for `count` more responses with `status`."""
        expected_count = self.statuses[status] + count
        wait_until(lambda: self.statuses[status] >= expected_count)

    def count_lost_and_extra(self, deployment):
        """Return the counts of responses without an identical stored row, and of rows beyond one per key."""
        rows = deployment.execute_sql("SELECT idempotency_key, reply FROM decisions")
        stored = dict(map(tuple, rows))
        lost = sum(stored.get(key) != body for key, body in self.responses.items())
        return lost, len(rows) - (len(self.responses) - lost)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, exception_type, *_):
        """Stop the clients, after they finish retrying their pending requests."""
        self._stop_event.set()
        if exception_type:
            self._deadline = 0
        for thread in self._threads:
            thread.join()
