"""The user's own questions, from CSV or JSONL."""

import csv
import io
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from shaketable.core.base import Json
from shaketable.core.errors import ShaketableError
from shaketable.core.hashing import digest
from shaketable.core.quiz import SPLITS, Question
from shaketable.questions.splits import plain, split_of
from shaketable.questions.values import LONGEST_ANSWER
from shaketable.support.userfile import read_text, shown

MAX_MIB = 64


class Listed:
    def __init__(self, file: Path) -> None:
        self._pools: dict[tuple[int | None, str], list[Question]] = defaultdict(list)
        lines: dict[str, int] = {}
        for line, row in _rows(file):
            try:
                question, difficulty, split = _read(row)
                if (first := lines.setdefault(plain(question.text), line)) != line:
                    raise ValueError(f"repeats the question of line {first}")
                if self._pools and (difficulty is None) != (next(iter(self._pools))[0] is None):
                    raise ValueError("every row needs a difficulty, or none may have one")
            except ValueError as error:
                raise ShaketableError(f"{file}, line {line}: {error}.") from None
            self._pools[difficulty, split].append(question)
        if not lines:
            raise ShaketableError(f"{file}: holds no questions.")
        self.identity = digest([(*at, q.text, q.keys) for at, pool in self._pools.items() for q in pool])
        self.difficulties = sorted({level for level, _ in self._pools if level is not None})

    def stream(self, chance: random.Random, difficulty: int | None, split: str) -> Iterator[Question]:
        # Shuffled as it is drawn, since a batch is a small part of a large file.
        left = list(self._pools.get((difficulty, split), ()))
        while left:
            place = chance.randrange(len(left))
            left[place], left[-1] = left[-1], left[place]
            yield left.pop()


def _rows(file: Path) -> Iterator[tuple[int, Json]]:
    if file.suffix.lower() not in (".csv", ".jsonl"):
        raise ShaketableError(f"{file}: should be a .csv or a .jsonl file.")
    text = read_text(file, most_mib=MAX_MIB)
    return _csv_rows(file, text) if file.suffix.lower() == ".csv" else _jsonl_rows(file, text)


def _csv_rows(file: Path, text: str) -> Iterator[tuple[int, Json]]:
    header = text.partition("\n")[0]
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=header.count), strict=True)
    try:
        names = [name.strip().lower() for name in next(reader, [])]
        for cells in reader:
            if len(cells) > len(names):
                raise csv.Error('has more cells than the header. Put text that holds a comma in "quotes"')
            if any(cells):
                yield reader.line_num, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise ShaketableError(f"{file}, line {reader.line_num}: {error}.") from None


def _jsonl_rows(file: Path, text: str) -> Iterator[tuple[int, Json]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line, parse_float=str, parse_int=str)
            json.dumps(row, ensure_ascii=False).encode()  # half a surrogate pair could not be recorded
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise ShaketableError(f"{file}, line {number}: should be one JSON object.")
        yield number, row


def _read(row: Json) -> tuple[Question, int | None, str]:
    text, answer = row.get("question"), row.get("answer")
    if not isinstance(text, str) or not text.strip():
        raise ValueError('needs a "question"')
    answers = answer if isinstance(answer, list) else [answer]
    keys = [str(key).strip() if isinstance(key, str | bool) else "" for key in answers]
    if not keys or not all(keys):
        raise ValueError('needs an "answer": text, a number, or a list of them')
    if any(len(key.splitlines()) > 1 or len(key) > LONGEST_ANSWER for key in keys):
        raise ValueError(f"an answer should be one line, of at most {LONGEST_ANSWER} characters")
    difficulty, split = str(row.get("difficulty") or "").strip(), row.get("split") or split_of(text)
    if difficulty and not (difficulty.isdecimal() and len(difficulty) < 10):
        raise ValueError(f"the difficulty should be a whole number, not {shown(difficulty)}")
    if split not in SPLITS:
        raise ValueError(f'the split should be "tuning" or "confirmation", not {shown(split)}')
    question = Question(text.strip(), tuple(keys))
    return question, int(difficulty) if difficulty else None, split
