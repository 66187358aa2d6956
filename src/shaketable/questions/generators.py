"""Seeded questions with whole numbers for answers, at difficulties from 1 to 10."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shaketable.core.quiz import Question
from shaketable.questions.splits import split_of

VERSION = 1  # of the questions that a seed gives
_Made = tuple[str, int]
# For each difficulty: the terms of the sum, and the largest value of each factor in a term.
_SUMS = (
    (2, (30,)),
    (2, (999,)),
    (3, (9999,)),
    (1, (99, 99)),
    (1, (999, 99)),
    (2, (999, 99)),
    (2, (999, 999)),
    (2, (9999, 999)),
    (3, (9999, 9999)),
    (3, (999_999, 99_999)),
)


def arithmetic(chance: random.Random, difficulty: int) -> _Made:
    terms, largest = _SUMS[difficulty - 1]
    text, total = "", 0
    for place in range(terms):
        factors = [chance.randint(most // 10 + 1 if most > 30 else 1, most) for most in largest]
        sign = chance.choice((1, -1)) if place and difficulty > 1 else 1
        total += sign * factors[0] * (factors[1] if factors[1:] else 1)
        text += (" + " if sign > 0 else " - ") * bool(place) + " * ".join(map(str, factors))
    return f"What is {text}?", total


def equations(chance: random.Random, difficulty: int) -> _Made:
    """Each level wraps x in one more step that has to be undone."""
    value = x = chance.randint(2, 20 * difficulty)
    side = "x"
    for step in range(difficulty):
        factor, offset = chance.randint(2, 9), chance.choice((1, -1)) * chance.randint(1, 20 * difficulty)
        side = f"{factor} * {f'({side})' if step else side} {'+' if offset > 0 else '-'} {abs(offset)}"
        value = factor * value + offset
    return f"If {side} = {value}, what is x?", x


def letters(chance: random.Random, difficulty: int) -> _Made:
    word, letter = "".join(chance.choices("abdeg", k=2 + 6 * difficulty)), chance.choice("abdeg")
    return f'How many times does the letter "{letter}" occur in "{word}"?', word.count(letter)


GENERATORS: dict[str, Callable[[random.Random, int], _Made]] = {
    "arithmetic": arithmetic,
    "equations": equations,
    "letters": letters,
}


@dataclass(frozen=True)
class Generated:
    name: str
    difficulties = range(1, 11)

    @property
    def identity(self) -> str:
        return f"{self.name} {VERSION}"

    def stream(self, chance: random.Random, difficulty: int | None, split: str) -> Iterator[Question]:
        assert difficulty
        while True:
            text, answer = GENERATORS[self.name](chance, difficulty)
            if split_of(text) == split:
                yield Question(text, (str(answer),))
