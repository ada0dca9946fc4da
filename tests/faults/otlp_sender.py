"""An OTLP exporter that never gives up, as a Collector with a persistent queue behaves."""

import http.client
import queue
import random
import threading
from collections import Counter
from contextlib import closing, contextmanager

from tests.receiver.helpers import PROTOBUF_TYPE, build_request, encode_protobuf

REQUEST_TIMEOUT = 2
MAX_BATCH_SIZE = 40


class OtlpSender:
    """Sends spans in random order to random `ports`. It never repeats an acknowledged request.

    A span is therefore lost if a receiver acknowledges it without a commit.
    """

    def __init__(self, ports, service_name, seed):
        self._ports = ports
        self._service_name = service_name
        self._rng = random.Random(seed)
        self._bodies = queue.Queue()
        self._is_stopped = threading.Event()
        #: Every request so far.
        self.sent_bodies = []
        #: The number of attempts by HTTP status. 0 is a connection error or a timeout.
        self.status_counts = Counter()

    def enqueue_spans(self, spans):
        spans = spans + self._rng.sample(spans, len(spans) // 10)
        self._rng.shuffle(spans)
        for start in range(0, len(spans), MAX_BATCH_SIZE):
            request = build_request(spans[start : start + MAX_BATCH_SIZE], self._service_name)
            self.sent_bodies.append(encode_protobuf(request))
            self._bodies.put(self.sent_bodies[-1])

    @property
    def is_drained(self):
        return not self._bodies.unfinished_tasks

    @contextmanager
    def run_in_thread(self):
        thread = threading.Thread(target=self._send_queued_bodies, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._is_stopped.set()
            self._bodies.shutdown(immediate=True)
            thread.join()

    def _send_queued_bodies(self):
        while True:
            try:
                body = self._bodies.get()
            except queue.ShutDown:
                return
            while self._post_body(body) != 200:
                if self._is_stopped.wait(0.2):
                    return
            if not self._is_stopped.is_set():
                self._bodies.task_done()

    def _post_body(self, body):
        port = random.choice(self._ports)
        with closing(
            http.client.HTTPConnection("127.0.0.1", port, timeout=REQUEST_TIMEOUT)
        ) as connection:
            try:
                connection.request("POST", "/v1/traces", body, {"Content-Type": PROTOBUF_TYPE})
                status = connection.getresponse().status
            except OSError, http.client.HTTPException:
                status = 0
        self.status_counts[status] += 1
        return status
