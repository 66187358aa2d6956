"""Questions from reasoning-gym. We mark them ourselves: some of its scorers evaluate a model's text."""

import importlib
import importlib.metadata
import random
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shaketable.core.base import Json
from shaketable.core.hashing import digest
from shaketable.core.quiz import Question
from shaketable.questions.splits import split_of
from shaketable.support.spelling import suggest
from shaketable.support.userfile import Mistake

_AT_A_TIME = 50
_MOST_LOTS = 200


class Gym:
    def __init__(self, dataset: str, levels: list[Json], file: Path) -> None:
        self._dataset, self._levels, self._file = dataset, levels, file
        try:
            with warnings.catch_warnings(action="ignore"):
                self._factory = importlib.import_module("reasoning_gym.factory")
        except ImportError:
            mend = "pip install 'shaketable[reasoning-gym]'"
            raise Mistake(file, "reasoning_gym", f"needs an extra: {mend}") from None
        if dataset not in self._factory.DATASETS:
            hint = suggest(dataset, self._factory.DATASETS)
            raise Mistake(file, "reasoning_gym", f"has no dataset named '{dataset:.100}'. {hint}")
        self.identity = digest(dataset, levels, importlib.metadata.version("reasoning-gym"))
        self.difficulties = range(1, len(levels) + 1)
        for difficulty in self.difficulties or [None]:
            if self._lot(0, difficulty) != self._lot(0, difficulty):
                raise Mistake(file, "reasoning_gym", f"{dataset} gives other questions for the same seed.")

    @property
    def has_its_own_scorer(self) -> bool:
        return "score_answer" in vars(self._factory.DATASETS[self._dataset][0])

    def stream(self, chance: random.Random, difficulty: int | None, split: str) -> Iterator[Question]:
        for _ in range(_MOST_LOTS):
            lot = self._lot(chance.randrange(2**31), difficulty)
            yield from (question for question in lot if split_of(question.text) == split)

    def _lot(self, seed: int, difficulty: int | None) -> list[Question]:
        options = self._levels[difficulty - 1] if difficulty else {}
        try:
            entries = list(self._factory.create_dataset(self._dataset, seed=seed, size=_AT_A_TIME, **options))
        except Exception as error:  # its datasets report a bad option in every way there is
            key = f"difficulties[{difficulty}]" if difficulty else "reasoning_gym"
            raise Mistake(self._file, key, f"{self._dataset} failed: {error!r:.300}") from None
        return [self._question(entry) for entry in entries]

    def _question(self, entry: dict[str, Any]) -> Question:
        key = "" if entry["answer"] is None else str(entry["answer"]).strip()
        if len(key.splitlines()) != 1:
            problem = f"{self._dataset} has answers that aren't one line of text. Choose another dataset."
            raise Mistake(self._file, "reasoning_gym", problem)
        return Question(entry["question"].strip(), (key,))
