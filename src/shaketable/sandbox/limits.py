"""How much of the machine one sandbox may take."""

import os

from shaketable.core.sandbox import Limits
from shaketable.core.task import Task

DEFAULT_MEMORY_MB = 2048
DEFAULT_DISK_MB = 2048
PROCESSES = 1024
PROCESSES_PER_PEER = 8
PROCESSES_PER_OUTSIDE_PEER = 32  # a CLI has a score of threads of its own


def machine_memory_mb() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20


def trial_limits(task: Task, team_size: int, *, outside: bool = False) -> Limits:
    each = PROCESSES_PER_OUTSIDE_PEER if outside else PROCESSES_PER_PEER
    return Limits(
        memory_mb=task.memory_mb or DEFAULT_MEMORY_MB,
        # A sandbox's files are held in memory.
        disk_mb=min(task.storage_mb or DEFAULT_DISK_MB, machine_memory_mb() // 4),
        processes=PROCESSES + each * (team_size - 1),
    )


def build_limits() -> Limits:
    half = machine_memory_mb() // 2
    return Limits(memory_mb=half, disk_mb=half, processes=4 * PROCESSES)
