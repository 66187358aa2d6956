"""Files that can be made again from the record."""

import filecmp
from collections.abc import Iterable
from pathlib import Path


def write_derived(file: Path, parts: Iterable[str] | bytes) -> None:
    """Whole or not at all, and not touched when it is already right."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        with open(partial, "xb") as target:
            target.writelines([parts] if isinstance(parts, bytes) else map(str.encode, parts))
        if not (file.is_file() and filecmp.cmp(partial, file, shallow=False)):
            partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
