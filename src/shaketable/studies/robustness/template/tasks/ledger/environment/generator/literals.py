"""Values as Python source."""

from dataclasses import fields
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any

from daybook.core.documents import Status

from generator.imports import WIDTH


def literal(value: Any) -> str:
    if isinstance(value, Decimal):
        return f'D("{value + 0:f}")'
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, date):
        return f"date({value.year}, {value.month}, {value.day})"
    if value is None or isinstance(value, int | Enum):
        return str(value)
    opening, parts, closing = _pieces(value)
    return opening + ", ".join([label + literal(part) for label, part in parts]) + closing


def wrapped(value: Any, before: str, after: str, indent: str) -> str:
    """`before`, the value and `after`, on as many lines as they need."""
    line = indent + before + literal(value) + after
    if len(line) <= WIDTH or isinstance(value, Decimal | str | date | int | Enum):
        return line + "\n"
    opening, parts, closing = _pieces(value)
    inner = "".join(wrapped(part, label, ",", indent + "    ") for label, part in parts)
    return f"{indent}{before}{opening}\n{inner}{indent}{closing.lstrip(',')}{after}\n"


def _pieces(value: Any) -> tuple[str, list[tuple[str, Any]], str]:
    if isinstance(value, list):
        return "[", [("", item) for item in value], "]"
    if isinstance(value, tuple):
        return "(", [("", item) for item in value], ",)" if len(value) == 1 else ")"
    if isinstance(value, dict):
        return "{", [(f"{literal(key)}: ", item) for key, item in value.items()], "}"
    parts = [("", getattr(value, field.name)) for field in fields(value) if not field.kw_only]
    if getattr(value, "status", Status.POSTED) is not Status.POSTED:
        parts.append(("status=", value.status))
    return f"{type(value).__name__}(", parts, ")"
