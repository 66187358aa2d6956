"""What all documents have in common: a reference, a day and a status."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from typing import TypeVar


class Status(Enum):
    DRAFT = "draft"
    POSTED = "posted"
    VOID = "void"


@dataclass(frozen=True)
class Document:
    ref: str
    day: date
    status: Status = field(default=Status.POSTED, kw_only=True)


AnyDocument = TypeVar("AnyDocument", bound=Document)


def posted(documents: Iterable[AnyDocument]) -> list[AnyDocument]:
    """The documents that are in the books, in the order given."""
    return [document for document in documents if document.status is Status.POSTED]


def not_void(documents: Iterable[AnyDocument]) -> list[AnyDocument]:
    """The documents that are in the books, and the drafts, in the order given."""
    return [document for document in documents if document.status is not Status.VOID]


def oldest_first(documents: Iterable[AnyDocument]) -> list[AnyDocument]:
    """By day, then by reference."""
    return sorted(documents, key=lambda document: (document.day, document.ref))
