"""Reading the files that users write, with errors that name the file and the key."""

import re
import tomllib
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shaketable.core.base import Json
from shaketable.core.errors import ShaketableError
from shaketable.support.spelling import suggest

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32
_MOST_PROBLEMS = 20

Table = TypeVar("Table", bound=BaseModel)


class Mistake(ShaketableError):
    def __init__(self, file: Path, key: str, problem: str) -> None:
        super().__init__(f"{file}: {key}: {problem}".rstrip())


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ShaketableError(f"{file}: larger than the limit of 1 MiB.")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ShaketableError(f"{file}: not UTF-8 text. Save it again as UTF-8.") from None
    except FileNotFoundError:
        siblings = (path.name for path in file.parent.glob(f"*{file.suffix}"))
        raise ShaketableError(f"{file}: no such file. {suggest(file.name, siblings)}".rstrip()) from None
    except OSError as error:
        raise ShaketableError(f"{file}: {error.strerror}.") from None


def read_toml(file: Path) -> Json:
    text = read_text(file)
    too_deep = ShaketableError(f"{file}: nested deeper than the limit of {MAX_DEPTH} levels.")
    # The parser is quadratic in the parts of a dotted key.
    if re.search(rf"(?m)^[ \t\[]*+(?:[\w\"' -]++\.){{{MAX_DEPTH}}}[^=\]\n]*+[=\]]", text):
        raise too_deep
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise ShaketableError(f"{file}: not valid TOML: {error}{_quote_line(text, str(error))}") from None
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        containers = (item.values() if isinstance(item, dict) else item for item in level)
        level = [inner for items in containers for inner in items if isinstance(inner, dict | list)]
    if level:
        raise too_deep
    return data


def _quote_line(text: str, error: str) -> str:
    found = re.search(r"at line (\d+)", error)
    return "\n    " + text.split("\n")[int(found[1]) - 1].strip()[:200] if found else ""


def validate(table: type[Table], data: object, file: Path, within: str = "") -> Table:
    try:
        return table.model_validate(data)
    except ValidationError as error:
        problems = dict(_explain(table, detail, within) for detail in error.errors()[:_MOST_PROBLEMS])
        lines = (str(Mistake(file, key, problem)) for key, problem in problems.items())
        raise ShaketableError("\n".join(lines)) from None


def _explain(table: type[BaseModel], error: ErrorDetails, within: str) -> tuple[str, str]:
    # Pydantic names each member of a union in the location; the user wrote no such key.
    location = [part for part in error["loc"] if not re.fullmatch(r"str|int|float|bool|\w+\[.*", str(part))]
    key = within + "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)
    given = error["input"]
    if error["type"] == "extra_forbidden":
        problem = f"unknown key. {_suggest_key(table, location)}"
    elif error["type"] == "missing":
        problem = "this key is needed."
    elif error["type"] == "literal_error":
        choices = error["ctx"]["expected"]
        hint = suggest(str(given), re.findall(r"'([^']*)'", choices))
        problem = f"this version runs {choices}, not {given!r}. {hint if hint.endswith('?') else ''}"
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"should be a table, not {given!r:.80}."
    else:
        wanted = error["msg"].removeprefix("Input ").removeprefix("Value error, ")
        problem = f"{wanted}, not {given!r:.80}."
    return key.lstrip("."), problem


def _suggest_key(root: type[BaseModel], location: Sequence[str | int]) -> str:
    table = root
    for part in location[:-1]:
        if part in table.model_fields:
            table = next(_tables(table.model_fields[str(part)].annotation), table)
    typed = str(location[-1])
    if table is not root and typed in root.model_fields:
        return "It belongs at the top of the file, above the first [table]."
    for name, field in root.model_fields.items():
        if table is root and any(typed in inner.model_fields for inner in _tables(field.annotation)):
            return f"It belongs under [{name}]. {suggest(typed, table.model_fields)}".split(" Choose")[0]
    return suggest(typed, table.model_fields)


def _tables(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _tables(inner)
