"""The command line, on a system that is made to look like macOS."""

import subprocess
import sys

AS_MACOS = """
import importlib, os, platform, shutil, signal, socket, sys, tempfile
import aiohttp  # it knows its own platform

platform.system = lambda: "Darwin"
for module, names in {
    os: "sched_getaffinity pidfd_open O_PATH O_TMPFILE memfd_create listxattr getxattr setxattr unshare"
    " fdatasync eventfd pipe2 posix_fallocate posix_fadvise splice",
    signal: "pidfd_send_signal", socket: "SO_PEERCRED AF_NETLINK SOCK_CLOEXEC",
}.items():
    for name in names.split():
        if hasattr(module, name):
            delattr(module, name)
for module in shutil, tempfile:  # they choose their ways as they load
    importlib.reload(module)

def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(arguments[0])
    if event == "ctypes.dlsym" and arguments[1] in ("prctl", "unshare", "setns", "pivot_root", "capset"):
        raise AttributeError(arguments[1])

sys.addaudithook(refuse)
from shaketable.cli.main import main
main()
"""


def as_on_macos(*arguments, cwd):
    """Without Linux's own calls and files."""
    argv = [sys.executable, "-c", AS_MACOS, *map(str, arguments)]
    return subprocess.run(argv, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
