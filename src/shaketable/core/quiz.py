"""A question task: batches of questions for the chat agent, which we mark ourselves."""

import random
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from shaketable.core.base import Json
from shaketable.core.settings import Settings

SPLITS = ("tuning", "confirmation")


class Unfit(Exception):
    """A condition that a question task can't run."""

    def __init__(self, setting: str, problem: str) -> None:
        super().__init__(problem)
        self.setting = setting


@dataclass(frozen=True)
class Question:
    text: str
    keys: tuple[str, ...]  # any one of these is right


class Source(Hashable, Protocol):
    @property
    def identity(self) -> str:
        """Changes whenever the questions do."""

    @property
    def difficulties(self) -> range | list[int]:
        """Empty where the questions have none."""

    def stream(self, chance: random.Random, difficulty: int | None, split: str) -> Iterator[Question]:
        """Questions of that split alone, in a random order. They may repeat, and may run out."""


@dataclass(frozen=True)
class Turn:
    """All that a prompt can be made of. It holds no answer key."""

    settings: Settings
    repeat: int
    seed: int
    questions: tuple[str, ...]
    earlier: tuple[int, ...]  # how many answers were right in each batch before this one


class Interviewer(Protocol):
    """Puts the questions into words. A study may bring its own."""

    @property
    def identity(self) -> object:
        """Changes whenever the wording does."""

    def review(self, settings: Settings, batch_size: int) -> Iterator[str]:
        """Notices about a condition. Raises `Unfit`."""

    def batches(self, settings: Settings) -> int:
        """How many one conversation holds."""

    def prompt(self, turn: Turn) -> str: ...

    def note(self, turn: Turn, right: int) -> Json:
        """What the record should keep about a marked batch."""

    def closing_question(self, settings: Settings) -> str | None: ...


# Given the file of prompts that a task names, if it names one.
InterviewerMaker = Callable[[Path | None], Interviewer]


@dataclass(frozen=True)
class Quiz:
    name: str
    file: Path
    hash: str
    batch_size: int
    source: Source
    interviewer: Interviewer
    notices: tuple[str, ...] = ()
