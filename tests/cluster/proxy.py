"""Stands between recordmill and the emulator, to make it as slow and as unreliable as a real store can be."""

import collections
import contextlib
import http.client
import http.server
import multiprocessing.managers
import random
import re
import socket
import threading
import time

FAULTS = ("429", "503", "cut before it is done", "cut once it is done", "cut in the answer")


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port, self.seconds, self.lock = upstream_port, 0.0, threading.Lock()
        self._counts, self._chance = collections.Counter(), random.Random(0)
        self.behave()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def delay(self, seconds):
        self.seconds = seconds

    def fail(self, faults=FAULTS, matching="", one_in=1, most=10**9):
        """Answers requests whose method and path match with one of the faults, which may be any HTTP status."""
        self._faults, self._pattern, self._one_in, self._left = faults, matching, one_in, most

    def behave(self):
        self.fail(most=0)

    def counts(self):
        """Returns how often each fault was made, and the bytes of objects `uploaded` and `downloaded`."""
        return self._counts

    def count(self, name, amount=1):
        with self.lock:
            self._counts[name] += amount

    def fault_for(self, request):
        with self.lock:
            if not self._left or not re.search(self._pattern, request) or self._chance.randrange(self._one_in):
                return None
            self._left -= 1
            return self._chance.choice(self._faults)

    def handle_error(self, request, client_address):
        """A client may hang up on a download."""


class _Manager(multiprocessing.managers.BaseManager):
    pass


_Manager.register("Proxy", Proxy)


@contextlib.contextmanager
def proxy_to(port):
    """Gives a Proxy in a process of its own, as Arrow holds the GIL during some requests."""
    with _Manager(ctx=multiprocessing.get_context("spawn")) as manager:
        yield manager.Proxy(port)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream = None

    def forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(proxy.seconds)
        if fault := proxy.fault_for(f"{self.command} {self.path}"):
            proxy.count(fault)
        if fault and fault.isdigit():
            return self.begin_answer(int(fault), {"Content-Length": "0"})
        if fault == "cut before it is done":
            return self.cut()
        self.upstream = self.upstream or http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        self.upstream.request(self.command, self.path, body, headers)
        proxy.count("uploaded", len(body) * (self.command == "PUT"))
        answer = self.upstream.getresponse()
        if fault == "cut once it is done":
            return self.cut()
        self.relay(answer, is_cut=bool(fault))

    do_GET = do_PUT = do_POST = do_DELETE = forward

    def relay(self, answer, is_cut):
        proxy, is_object = self.server, "alt=media" in self.path
        headers = {name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"}
        if "Location" in headers:
            headers["Location"] = headers["Location"].replace(f"http://127.0.0.1:{proxy.upstream_port}", proxy.url())
        if is_object and answer.status == 200 and headers["X-Goog-Stored-Content-Length"] != headers["Content-Length"]:
            headers["X-Guploader-Response-Body-Transformations"] = (
                "gunzipped"  # Cloud Storage says so; its emulator not.
            )
        data = b"" if is_object else answer.read()
        size = int(headers.setdefault("Content-Length", len(data)))
        self.begin_answer(answer.status, headers)
        if is_cut:
            self.wfile.write((data or answer.read())[: size // 2])
            return self.cut()
        self.wfile.write(data)
        while data := answer.read(1 << 18):
            self.wfile.write(data)
            proxy.count("downloaded", len(data))

    def begin_answer(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def cut(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)
