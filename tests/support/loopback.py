"""An HTTP server on loopback that records requests, delays them, and can spoil its answers.

What it answers is up to a function, such as `forward_to` or a `FolderCloud`. The benchmarks use it
too, so it parses little and sends large files from the kernel.
"""

import contextlib
import functools
import http.client
import os
import re
import socket
import socketserver
import threading
import time
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, unquote, urlsplit

_HOP_HEADERS = ("connection", "content-length", "transfer-encoding", "expect")
_SENDFILE_BYTES = 256 * 1024


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    spoiled: bool = False

    @functools.cached_property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @functools.cached_property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def is_listing(self):
        return "list-type" in self.query or self.query.get("comp") == "list"

    @property
    def is_read(self):
        return self.method == "GET" and not self.is_listing

    @property
    def signer(self):
        """The AWS access key, or None."""
        match = re.search(r"Credential=([^/]+)", self.headers.get("authorization", ""))
        return match and match[1]


@dataclass(frozen=True)
class FileSlice:
    path: str
    start: int
    size: int

    def __len__(self):
        return self.size


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: bytes | FileSlice = b""
    headers: dict = field(default_factory=dict)
    cut: bool = False
    """Promise the whole body, send half, and hang up."""


def s3_error(status, code, message=""):
    return Response(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


def slow_down(answer, request):
    return s3_error(503, "SlowDown", "Please reduce your request rate.")


def cut_body(answer, request):
    return replace(answer(request), cut=True)


def hang_up(answer, request):
    """The request takes effect, but its sender never hears of it."""
    answer(request)


def forward_to(endpoint):
    """Pass requests on with their Host header, so that signatures stay valid."""

    def answer(request):
        with contextlib.closing(
            http.client.HTTPConnection(urlsplit(endpoint).netloc, timeout=60)
        ) as upstream:
            headers = {name: value for name, value in request.headers.items() if name != "expect"}
            upstream.request(request.method, request.target, request.body or None, headers)
            reply = upstream.getresponse()
            kept = {name: value for name, value in reply.getheaders() if name.lower() not in _HOP_HEADERS}
            if request.method == "HEAD":
                return Response(
                    reply.status, FileSlice("", 0, int(reply.getheader("content-length", 0))), kept
                )
            return Response(reply.status, reply.read(), kept)

    return answer


class Loopback(socketserver.ThreadingTCPServer):
    """Serves while it is entered. `answer` and `latency` may be changed at any time."""

    daemon_threads = True
    request_queue_size = 4096

    def __init__(self, answer, latency=0.0):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.answer = answer
        self.latency = latency
        self.requests = []
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self._connections = set()

    def spoil_first_tries(self, fault, when=lambda request: True):
        """Meet each distinct request with the fault once, and answer it properly when it comes again."""
        answer, first_tries = self.answer, {}

        def spoil(request):
            # A cut read is resumed from the middle, but up to the same end.
            identity = request.method, request.target, request.headers.get("range", "").partition("-")[2]
            if when(request) and not request.spoiled and first_tries.setdefault(identity, request) is request:
                request.spoiled = True
                return fault(answer, request)
            return answer(request)

        self.answer = spoil

    def take_requests(self):
        """Return the requests since the last call."""
        taken, self.requests = self.requests, []
        return taken

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self._connections.discard(request)
        super().close_request(request)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            while request := self._receive():
                self.server.requests.append(request)
                time.sleep(self.server.latency)
                response = self.server.answer(request)
                if response is None:
                    return
                self._send(request, response)
                if response.cut:
                    return

    def _receive(self):
        if not (first_line := self.rfile.readline()):
            return None
        method, target, _ = first_line.decode().split(" ")
        headers = {}
        while line := self.rfile.readline().decode().strip():
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        return Request(method, target, headers, self.rfile.read(int(headers.get("content-length", 0))))

    def _send(self, request, response):
        body = response.body
        headers = "".join(f"{name}: {value}\r\n" for name, value in response.headers.items())
        head = f"HTTP/1.1 {response.status} -\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode()
        size = 0 if request.method == "HEAD" else len(body) // 2 if response.cut else len(body)
        if isinstance(body, bytes) or not size:
            self.connection.sendall(head + (body[:size] if size else b""))
            return
        with open(body.path, "rb", buffering=0) as file:
            if size < _SENDFILE_BYTES:
                self.connection.sendall(head + os.pread(file.fileno(), size, body.start))
            else:
                self.connection.sendall(head)
                self.connection.sendfile(file, body.start, size)
