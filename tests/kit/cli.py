"""The command line, in a process of its own."""

import subprocess
import sys
import time

COMMAND = (sys.executable, "-m", "shaketable")


def shaketable(*arguments, cwd, **options):
    argv = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start(*arguments, cwd):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=cwd, text=True, **pipes)


def wait_until(condition, patience_sec=120):
    deadline = time.monotonic() + patience_sec
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
