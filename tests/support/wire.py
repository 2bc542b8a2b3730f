"""A client of PostgreSQL's protocol, for the sequences and the faults that no driver will send."""

import base64
import hashlib
import hmac
import socket
import struct
import time
from typing import NamedTuple

VERSION_3 = 196608
CANCEL_REQUEST, SSL_REQUEST, GSS_REQUEST = 80877102, 80877103, 80877104
PATIENCE = 20


class Reply(NamedTuple):
    kind: str
    body: bytes


def message(kind, body=b""):
    return kind.encode() + struct.pack("!i", len(body) + 4) + body


def strings(*texts):
    return b"".join(text.encode() + b"\0" for text in texts)


def startup(code=VERSION_3, **parameters):
    pairs = strings(*(text for pair in parameters.items() for text in pair), "") if parameters else b""
    return message("", struct.pack("!i", code) + pairs)


def query(sql):
    return message("Q", strings(sql))


def parse(sql, name="", types=()):
    return message("P", strings(name, sql) + struct.pack(f"!H{len(types)}I", len(types), *types))


def bind(*values, statement="", portal="", formats=(), result_formats=()):
    def codes(numbers):
        return struct.pack(f"!H{len(numbers)}h", len(numbers), *numbers)

    fields = (struct.pack("!i", -1) if v is None else struct.pack("!i", len(v)) + v for v in values)
    arguments = struct.pack("!H", len(values)) + b"".join(fields)
    return message("B", strings(portal, statement) + codes(formats) + arguments + codes(result_formats))


def describe(kind, name=""):
    return message("D", kind.encode() + strings(name))


def execute(portal="", rows=0):
    return message("E", strings(portal) + struct.pack("!i", rows))


def close(kind, name=""):
    return message("C", kind.encode() + strings(name))


SYNC, FLUSH = message("S"), message("H")


def kinds(replies):
    return "".join(reply.kind for reply in replies)


def tags(replies):
    return [body[:-1].decode() for kind, body in replies if kind == "C"]


def states(replies):
    """The SQLSTATE of each error."""
    errors = (body.split(b"\0") for kind, body in replies if kind == "E")
    return [field[1:].decode() for fields in errors for field in fields if field.startswith(b"C")]


def rows(replies):
    return [tuple(_fields(body)) for kind, body in replies if kind == "D"]


def _fields(body):
    at = 2
    while at < len(body):
        [size] = struct.unpack_from("!i", body, at)
        at += 4
        yield None if size < 0 else body[at : at + size]
        at += max(size, 0)


def parameter_types(replies):
    [body] = [body for kind, body in replies if kind == "t"]
    return [oid for (oid,) in struct.iter_unpack("!I", body[2:])]


def columns(replies):
    """The name, the type's OID and the format of each column."""
    [body] = [body[2:] for kind, body in replies if kind == "T"]
    described = []
    while body:
        name, _, body = body.partition(b"\0")
        _, _, oid, _, _, format_code = struct.unpack_from("!IhIhih", body)
        described.append((name.decode(), oid, format_code))
        body = body[18:]
    return described


class Wire:
    """A socket to a server. Nothing is sent until `log_in` or `send`."""

    def __init__(self, server):
        self.server = server
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")

    def send(self, *messages):
        self.socket.sendall(b"".join(messages))

    def read(self):
        """Return the next message, or None if the server has hung up."""
        try:
            head = self.file.read(5)
        except ConnectionResetError:
            return None
        if len(head) < 5:
            return None
        return Reply(chr(head[0]), self.file.read(struct.unpack("!i", head[1:])[0] - 4))

    def until(self, last="Z"):
        """Read up to a message of one of those kinds, or until the server hangs up. Notices are dropped."""
        replies = []
        while reply := self.read():
            replies += [reply] if reply.kind != "N" else []
            if reply.kind in last:
                break
        return replies

    def ask(self, *messages):
        self.send(*messages)
        return self.until()

    def log_in(self, **parameters):
        """Authenticate by SCRAM, and return what the server says up to its first ReadyForQuery."""
        self.send(startup(**{"user": self.server.user, "database": self.server.database, **parameters}))
        assert b"SCRAM-SHA-256\0" in self.read().body
        first = b"n=,r=clientnonce"
        self.send(message("p", strings("SCRAM-SHA-256") + struct.pack("!i", len(first) + 3) + b"n,," + first))
        challenge = self.read().body[4:]
        given = dict(part.split(b"=", 1) for part in challenge.split(b","))
        salt, rounds = base64.b64decode(given[b"s"]), int(given[b"i"])
        salted = hashlib.pbkdf2_hmac("sha256", self.server.password.encode(), salt, rounds)
        key, final = hmac.digest(salted, b"Client Key", "sha256"), b"c=biws,r=" + given[b"r"]
        signature = hmac.digest(hashlib.sha256(key).digest(), b",".join([first, challenge, final]), "sha256")
        proof = bytes(a ^ b for a, b in zip(key, signature, strict=True))
        return self.ask(message("p", final + b",p=" + base64.b64encode(proof)))

    def close(self):
        self.file.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.close()


def eventually(attempt):
    """Repeat until `attempt` returns something true, for what a server does after a client has left."""
    deadline = time.monotonic() + PATIENCE
    while not (result := attempt()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result
