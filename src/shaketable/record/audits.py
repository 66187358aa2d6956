"""Read an audit back."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from shaketable.core.audit import AUDIT_VERSION, Touch
from shaketable.core.errors import ShaketableError

_TOUCH = TypeAdapter(Touch)


def read_audit(file: Path) -> list[Touch]:
    """In the order in which the events began. Only the last line may be torn."""
    touches = []
    with open(file, "rb") as lines:
        if (header := lines.readline()) and header.strip() != b'{"version":%d}' % AUDIT_VERSION:
            raise ShaketableError(f"{file}: is damaged, or comes from a newer Shaketable.")
        for number, line in enumerate(lines, start=2):
            try:
                touches.append(_TOUCH.validate_json(line))
            except ValidationError:
                if line.endswith(b"\n"):
                    raise ShaketableError(f"{file}, line {number}: is damaged.") from None
    return sorted(touches, key=lambda touch: touch.n)
