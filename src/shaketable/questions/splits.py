"""Which split a question belongs to."""

import hashlib

from shaketable.core.quiz import SPLITS


def plain(text: str) -> str:
    return " ".join(text.casefold().split())


def split_of(text: str) -> str:
    """By the text alone, so that no seed, difficulty or order of rows can put a question in both."""
    return SPLITS[hashlib.sha256(plain(text).encode()).digest()[0] % 2]
