"""The command line, in a process of its own."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = (sys.executable, "-m", "shaketable")

# Importing takes longer than most commands do, so their processes are forked from one that has done it.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["shaketable.cli.main", "shaketable.api", "aiohttp.web", "scipy.special", "matplotlib.figure"]
)


def shaketable(*arguments, cwd, env=None, **options):
    """With any other option of `subprocess.run`, the process starts from nothing."""
    arguments = list(map(str, arguments))
    if options:
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run([*COMMAND, *arguments], cwd=cwd, env=env, **streams, **options)
    else:
        done = _forked(arguments, cwd, dict(os.environ if env is None else env))
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _forked(arguments, cwd, env):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = Path(scratch, "stdout"), Path(scratch, "stderr")
        process = _FORKS.Process(target=_become_the_command, args=(arguments, cwd, env, outputs))
        process.start()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *map(Path.read_text, outputs))


def _become_the_command(arguments, cwd, env, outputs):
    from shaketable.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, file in enumerate(outputs, start=1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), number)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.argv[1:] = arguments
    main()


def start(*arguments, cwd):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=cwd, text=True, **pipes)


def wait_until(condition, patience_sec=120):
    deadline = time.monotonic() + patience_sec
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
