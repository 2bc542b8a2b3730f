"""What runs inside a `Peer`. It imports little, so that it starts and forks quickly."""

import os
import pickle
import signal
import sys
from multiprocessing.connection import Connection

import slicehouse

con = None


def connect(path=None, **options):
    global con
    con = slicehouse.connect(path, **options)


def close():
    con.close()


def sql(query):
    result = con.sql(query)
    return result.fetchall() if result.columns else None


def outcome_of(function, *arguments, **options):
    try:
        return function(*arguments, **options), None
    except BaseException as error:
        return None, error


class Forked:
    """Runs a function in a forked child, which then exits without cleaning up."""

    def __init__(self, function, *arguments):
        reading, writing = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                with open(writing, "wb") as pipe:
                    pickle.dump(outcome_of(function, *arguments), pipe)
            finally:
                os._exit(0)
        os.close(writing)
        self._reading = reading

    def result(self):
        """Return what the function did, or raise ChildProcessError with the signal that ended the child."""
        with open(self._reading, "rb") as pipe:
            reply = pipe.read()
        if code := os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]):
            raise ChildProcessError(signal.Signals(-code).name)
        value, error = pickle.loads(reply)
        if error:
            raise error
        return value


def serve():
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Connection(int(sys.argv[1])) as pipe:
        while request := pipe.recv():
            function, arguments, options = request
            pipe.send(outcome_of(function, *arguments, **options))
