"""The cells of a CSV file, as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from shaketable.sources.imported import number

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
# Where a spreadsheet parts cells at semicolons, what follows one starts a cell.
_FORMULA_AHEAD = r'(?=[\s"]*[=+\-@])'
_UNGUARDED, _GUARDED = re.compile(f";{_FORMULA_AHEAD}"), re.compile(f";'{_FORMULA_AHEAD}")
_ABSENT = {"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
_TRUE = ("true", "yes", "pass", "passed", "success", "correct", "resolved", "wahr", "vrai", "verdadero")
_FALSE = ("false", "no", "fail", "failed", "failure", "incorrect", "unresolved", "falsch", "faux", "falso")
_WORDS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?")
_PERHAPS_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


def write_label(text: str) -> str:
    """With an apostrophe before whatever a spreadsheet would run."""
    text = _UNGUARDED.sub(";'", text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def read_label(cell: str) -> str:
    """Without those apostrophes."""
    text = unicodedata.normalize("NFC", _GUARDED.sub(";", cell) if ";'" in cell else cell).strip()
    return text[1:] if text[:1] == "'" and text[1:].lstrip(" ").startswith(_FORMULA_STARTS) else text


def lookalikes(labels: Iterable[str]) -> Iterator[str]:
    """Labels that differ only as slips of the hand do."""
    first: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if first.setdefault(plain, label) != label:
            yield f"'{first[plain]}' and '{label}'"


def read_number(cell: str, delimiter: str) -> float | None:
    """None where the cell says that there is no value. Raises ValueError, with the cause."""
    text = cell.strip().lower().removeprefix("'").removeprefix("$").replace("\u2212", "-")
    if text in _ABSENT:
        return None
    if text in _WORDS:
        return _WORDS[text]
    digits = text.removesuffix("%").rstrip()
    if not _NUMBER.fullmatch(digits) or (value := number(float(digits.replace(",", ".")))) is None:
        raise ValueError("is not a number, true or false. Leave the cell empty where there is no value")
    # Where semicolons part the cells, the decimal mark is a comma.
    if (found := _PERHAPS_THOUSANDS.fullmatch(digits)) and (found[1] == ".") == (delimiter == ";"):
        raise ValueError(
            "could be a decimal or thousands. Save it with no separator of thousands, or 4 decimals"
        )
    return value if digits == text else value / 100
