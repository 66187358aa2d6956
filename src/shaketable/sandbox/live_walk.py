"""Walk a sandbox's files while its processes live. One that wakes may swap any name for a link."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

Found = tuple[str, str, os.stat_result]  # a name, a path to open it by, and its status


def walk_live(top: str, longest: int) -> Iterator[Found]:
    """Folders come before their entries. Nothing is opened by a path that the sandbox could change."""
    levels: list[tuple[ExitStack, str, str, list[str]]] = []

    def visit(name: str, path: str) -> Found:
        with ExitStack() as held:
            pinned, status = held.enter_context(_pinned(path))
            inside = stat.S_ISDIR(status.st_mode) and len(os.fsencode(name)) <= longest
            entries = sorted(os.listdir(pinned), reverse=True) if inside else []
            levels.append((held.pop_all(), f"{name}/" if name else "", pinned, entries))
        return name, pinned, status

    try:
        visit("", top)
        while levels:
            _, prefix, folder, entries = levels[-1]
            if entries:
                entry = entries.pop()
                yield visit(prefix + entry, f"{folder}/{entry}")
            else:
                levels.pop()[0].close()
    finally:
        while levels:
            levels.pop()[0].close()


@contextmanager
def _pinned(path: str) -> Iterator[tuple[str, os.stat_result]]:
    with ExitStack() as undo:
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        undo.callback(os.close, handle)
        status = os.fstat(handle)
        mode = stat.S_IMODE(status.st_mode)
        needed = 0o500 if stat.S_ISDIR(status.st_mode) else 0o400 if stat.S_ISREG(status.st_mode) else 0
        pinned = f"/proc/self/fd/{handle}" if needed else path  # the rest are never opened
        if mode & needed != needed:
            os.chmod(pinned, mode | needed)
            undo.callback(os.chmod, pinned, mode)
        yield pinned, status
