"""What the record keeps about where a run took place."""

import os
import platform

from shaketable.core.base import Json
from shaketable.sandbox.host_layer import host_name
from shaketable.sandbox.limits import machine_memory_mb


def _on_linux() -> bool:
    return platform.system() == "Linux"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if _on_linux() else os.cpu_count() or 1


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
    """Idle, and in all, of the cores that we may use. Only Linux tells."""
    if not _on_linux():
        return 0, 0
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    with open("/proc/stat") as lines:
        rows = [list(map(int, row[1:9])) for line in lines if (row := line.split(None, 9))[0] in ours]
    return sum(row[3] + row[4] for row in rows), sum(map(sum, rows))


def load_per_core() -> float:
    return os.getloadavg()[0] / cores()


def free_memory_mb() -> float:
    """Where the system doesn't tell, all of it."""
    if not _on_linux():
        return machine_memory_mb()
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("MemAvailable"))
