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
