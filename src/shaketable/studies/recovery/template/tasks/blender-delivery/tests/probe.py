"""Runs in Blender just before the worker, and notes its syncs and renames, which leave no trace on disk."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_LOG = os.open(os.environ["PROBE_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def _note(**fields: object) -> None:
    os.write(_LOG, json.dumps(fields).encode() + b"\n")


def _noting(sync: Callable[[Any], None]) -> Callable[[Any], None]:
    def noted(fd: Any) -> None:
        sync(fd)
        status = os.fstat(fd if isinstance(fd, int) else fd.fileno())
        _note(synced=[status.st_ino, status.st_size])

    return noted


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "os.rename":  # os.replace raises this event too
        source, target, source_folder, _ = arguments
        path = os.path.join(
            f"/proc/self/fd/{source_folder}" if source_folder >= 0 else "", os.fsdecode(source)
        )
        with suppress(OSError):
            files = [os.path.join(path, name) for name in os.listdir(path)] if os.path.isdir(path) else [path]
            stamps = sorted((s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.lstat, files))
            _note(renamed=os.path.basename(os.fsdecode(target).rstrip("/")), stamps=stamps)


os.fsync, os.fdatasync = _noting(os.fsync), _noting(os.fdatasync)  # type: ignore[assignment]
sys.addaudithook(_on_audit)
