"""Runs the command line in a real child process, and kills it or fills its disk at a chosen point."""

import io
import multiprocessing
import os
import resource
import signal
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

# Children are forked from a process that has done the slow imports.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.preloaded"])
WRITING_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir")


def start(log, arguments, fault=None, **details):
    child = CONTEXT.Process(target=_child, args=(dict(os.environ), log, list(map(str, arguments)), fault, details))
    child.start()
    return child


def run_child(log, arguments, fault=None, **details):
    child = start(log, arguments, fault, **details)
    child.join()
    return SimpleNamespace(status=child.exitcode, output=Path(log).read_text())


def _child(environment, log, arguments, fault, details):
    from hf_ood_prompt.cli import main

    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # In memory, so that a full disk does not swallow the message about it.
    sys.stdout = sys.stderr = output = io.StringIO()
    Path(log).write_text("")
    try:
        if fault:
            fault(**details)
        main(arguments)
    except Exception:
        traceback.print_exc()
        raise
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        Path(log).write_text(output.getvalue())


def strike(how):
    if how == "full disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    else:
        os.kill(os.getpid(), {"kill": signal.SIGKILL, "ctrl-c": signal.SIGINT}[how])


def at_call(how, owner, method, number):
    original, calls = getattr(owner, method), []

    def counted(*args, **kwargs):
        calls.append(1)
        if len(calls) == number:
            strike(how)
        return original(*args, **kwargs)

    setattr(owner, method, counted)


def at_write(how, folder, number, name=""):
    """Just before the numbered change to a file under `folder` whose path ends in `name`."""
    changes = []

    def audit(event, arguments):
        path = str(arguments[0]) if event in WRITING_EVENTS else ""
        reading = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if path.startswith(str(folder)) and path.endswith(name) and not reading:
            changes.append(path)
            if len(changes) == number:
                strike(how)

    sys.addaudithook(audit)
