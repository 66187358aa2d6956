"""What the record keeps about where a run took place."""

import os
import platform

from shaketable.core.base import Json
from shaketable.sandbox.host_layer import host_name
from shaketable.sandbox.limits import machine_memory_mb


def cores() -> int:
    return len(os.sched_getaffinity(0))


def describe_machine() -> Json:
    return {
        "system": host_name(),
        "kernel": platform.release(),
        "architecture": platform.machine(),
        "python": platform.python_version(),
        "cores": cores(),
        "memory_mb": machine_memory_mb(),
        "root": os.geteuid() == 0,
    }


def cpu_ticks() -> tuple[int, int]:
    """Idle, and in all, of the cores that we may use."""
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    with open("/proc/stat") as lines:
        rows = [list(map(int, row[1:9])) for line in lines if (row := line.split(None, 9))[0] in ours]
    return sum(row[3] + row[4] for row in rows), sum(map(sum, rows))


def free_memory_mb() -> float:
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("MemAvailable"))
