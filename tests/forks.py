"""Runs a function in a process of its own, which may be killed or capped. Each is a cheap fork of one warm process."""

import multiprocessing
import os
import resource
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import psutil

_CONTEXT = multiprocessing.get_context("forkserver")
PATIENCE = 600


def _call(sender, function, arguments):
    try:
        sender.send(function(*arguments))
    except BaseException as problem:
        problem.__context__ = None  # it may not pickle
        sender.send(problem)


class Fork:
    def __init__(self, function, *arguments):
        _CONTEXT.set_forkserver_preload(["warmed"])
        with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parent)):
            forkserver.ensure_running()
        self._receiver, sender = _CONTEXT.Pipe(duplex=False)
        self.process = _CONTEXT.Process(target=_call, args=(sender, function, arguments), daemon=True)
        self.process.start()
        sender.close()

    def outcome(self):
        """What the function returned or raised; or, if a signal ended the process, the signal's number negated."""
        try:
            assert self._receiver.poll(PATIENCE)
            return self._receiver.recv()
        except EOFError:
            self.process.join()
            return self.process.exitcode
        finally:
            self.process.kill()
            self.process.join()


def cap(more_bytes, processor_seconds):
    """Past the first, allocations in this process fail. Past the second it is killed, however busy the machine is."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + more_bytes,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (processor_seconds,) * 2)
