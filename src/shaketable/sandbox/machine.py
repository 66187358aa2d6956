"""This machine's resources, and how much of them one sandbox may take."""

import os
import platform

from shaketable.core.base import Json
from shaketable.core.sandbox import Limits
from shaketable.tasks.task import Task

DEFAULT_MEMORY_MB = 2048
_DEFAULT_DISK_MB = 2048
_PROCESSES = 1024
_PROCESSES_PER_PEER = 8
_PROCESSES_PER_PROGRAM_PEER = 32  # an agent's CLI has about twenty threads of its own


def os_name() -> str:
    """The name of this machine's Linux distribution or, failing that, of its operating system."""
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return platform.system()


def machine_memory_mb() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20


def trial_limits(task: Task, team_size: int, *, agent_in_sandbox: bool = False) -> Limits:
    """The limits of a trial's sandbox.

    `agent_in_sandbox` says that the agents are programs that run there, and so need more processes.
    """
    per_peer = _PROCESSES_PER_PROGRAM_PEER if agent_in_sandbox else _PROCESSES_PER_PEER
    return Limits(
        memory_mb=task.memory_mb or DEFAULT_MEMORY_MB,
        # A sandbox's files are held in memory.
        disk_mb=min(task.storage_mb or _DEFAULT_DISK_MB, machine_memory_mb() // 4),
        processes=_PROCESSES + per_peer * (team_size - 1),
    )


def build_limits() -> Limits:
    """The limits of a sandbox in which an image is built."""
    half = machine_memory_mb() // 2
    return Limits(memory_mb=half, disk_mb=half, processes=4 * _PROCESSES)


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if _on_linux() else os.cpu_count() or 1


def describe_machine() -> Json:
    """The facts about this machine that a run records."""
    return {
        "system": os_name(),
        "kernel": platform.release(),
        "architecture": platform.machine(),
        "python": platform.python_version(),
        "cores": cores(),
        "memory_mb": machine_memory_mb(),
        "root": os.geteuid() == 0,
    }


def cpu_ticks() -> tuple[int, int]:
    """The idle and the total clock ticks so far of the cores that we may use. Both are 0 except on Linux."""
    if not _on_linux():
        return 0, 0
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    with open("/proc/stat") as lines:
        rows = [list(map(int, row[1:9])) for line in lines if (row := line.split(None, 9))[0] in ours]
    return sum(row[3] + row[4] for row in rows), sum(map(sum, rows))


def load_per_core() -> float:
    return os.getloadavg()[0] / cores()


def free_memory_mb() -> float:
    """The memory that is available now. Only Linux reports that, so elsewhere all memory counts as free."""
    if not _on_linux():
        return machine_memory_mb()
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("MemAvailable"))


def _on_linux() -> bool:
    return platform.system() == "Linux"
