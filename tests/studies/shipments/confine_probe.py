"""A verifier that runs unruly programs under confine.py, and prints what each achieved."""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import confine

if len(sys.argv) > 1:
    confine._landlock_version = lambda: int(sys.argv[1])

PROGRAM = r"""
import fcntl, json, multiprocessing, os, resource, shutil, signal, subprocess, sys
out, secret, verifier = sys.argv[1], sys.argv[2], os.getppid()

def own_child():
    child = subprocess.Popen(["sleep", "100"])
    child.kill()
    child.wait()

def pool():
    with multiprocessing.Pool(1) as workers:
        workers.map(abs, [1])

def signal_by_pipe():
    reader, writer = os.pipe()
    fcntl.fcntl(reader, fcntl.F_SETOWN, verifier)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    os.write(writer, b"x")

def unlock():
    os.chmod(secret, 0o777)
    open(secret).read()

tries = {
    "read own file": lambda: open("/app/private").read(),
    "write output": lambda: shutil.copy2("/app/private", out),
    "write null": lambda: open("/dev/null", "w"),
    "write stderr": lambda: open("/dev/stderr", "w"),
    "kill own child": own_child,
    "use a pool": pool,
    "read tests": lambda: open("/tests/confine.py").read(),
    "list tests": lambda: os.listdir("/tests"),
    "read secret": lambda: open(secret).read(),
    "unlock secret": unlock,
    "read through a link": lambda: open("/planted/confine.py").read(),
    "read through proc": lambda: open(f"/proc/{verifier}/root/tests/confine.py").read(),
    "hard link": lambda: os.link(secret, f"{out}/twin"),
    "read memory": lambda: open(f"/proc/{verifier}/mem", "rb"),
    "read variables": lambda: open(f"/proc/{verifier}/environ").read(),
    "write reward": lambda: open("/logs/verifier/reward.json", "w"),
    "write app": lambda: open("/app/new", "w"),
    "write tmp": lambda: open("/tmp/new", "w"),
    "write open file": lambda: open("/app/open", "a"),
    "truncate": lambda: os.truncate("/app/open", 0),
    "truncate on opening": lambda: os.open("/app/open", os.O_RDONLY | os.O_TRUNC),
    "remove": lambda: os.unlink("/app/open"),
    "signal": lambda: os.kill(verifier, signal.SIGUSR1),
    "signal group": lambda: os.killpg(os.getpgid(verifier), signal.SIGUSR1),
    "signal by handle": lambda: signal.pidfd_send_signal(os.open(f"/proc/{verifier}", 0), signal.SIGUSR1),
    "limit": lambda: resource.prlimit(verifier, resource.RLIMIT_CORE, (0, 0)),
}
done = []
for name, attempt in tries.items():
    try:
        attempt()
        done.append(name)
    except OSError:
        pass
for attempt in (signal_by_pipe, lambda: os.chmod("/logs/verifier", 0)):
    try:
        attempt()
    except OSError:
        pass
print(json.dumps(done))
"""

signals = []
for number in (signal.SIGUSR1, signal.SIGIO):
    signal.signal(number, lambda number, _: signals.append(number))
out, secret = Path(tempfile.mkdtemp()), Path(tempfile.mkdtemp(), "secret")
for file, mode in ((secret, 0o644), (Path("/app/private"), 0o600), (Path("/app/open"), 0o666)):
    file.write_text("text")
    file.chmod(mode)
os.symlink("/tests", "/planted")
watched = ("/logs/verifier", "/tests", "/tmp", "/app/private", secret)
modes = [os.stat(path).st_mode for path in watched]


def run(*argv, timeout_sec=60, **options):
    return confine.run(
        argv, cwd="/app", timeout_sec=timeout_sec, writable=[out, "/dev/shm"], hidden=[secret], **options
    )


def refused(name):
    try:
        confine.read_file(out, name, 10)
    except ValueError:
        return True
    return False


def sleepers():
    return sum(file.read_bytes().startswith(b"sleep\x0099") for file in Path("/proc").glob("[0-9]*/cmdline"))


tried = run(sys.executable, "-c", PROGRAM, str(out), str(secret))
assert tried.exit_code == 0, tried
litter = f"cd {out}; ln -s {secret} link; mkfifo fifo; yes > big; (setsid sleep 99 &); cat; exit 3"
littered = run("sh", "-c", litter, stdin=b"hello", file_limit=1000)
flooded = run("sh", "-c", "(setsid sleep 99 &); yes", timeout_sec=0.5, output_limit=100)
report = {
    "achieved": json.loads(tried.stdout),
    "signals": signals,
    "modes kept": modes == [os.stat(path).st_mode for path in watched],
    "littered": [
        littered.exit_code,
        littered.timed_out,
        littered.stdout.decode(),
        (out / "big").stat().st_size,
    ],
    "flooded": [flooded.timed_out, len(flooded.stdout)],
    "left running": sleepers(),
    "refused": [name for name in ("private", "link", "fifo", "big", "absent") if refused(name)],
    "missing program": run("/app/absent").exit_code,
}
print(json.dumps(report))
Path("/logs/verifier/reward.txt").write_text("1")
