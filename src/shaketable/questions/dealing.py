"""A block's batches. Every condition of the block is dealt the same ones."""

import functools
import itertools
import random

from shaketable.core.quiz import SPLITS, Question, Quiz, Source, Unfit
from shaketable.core.settings import Settings
from shaketable.support.userfile import shown

VARIABLES = ("difficulty", "split")
_DRAWS_FOR_EACH = 200  # before a generator is taken to have nothing new

Batch = tuple[Question, ...]


def split_in(settings: Settings) -> str:
    split = settings.vars.get("split", SPLITS[0])
    if split not in SPLITS:
        raise Unfit("vars.split", f'should be "tuning" or "confirmation", not {shown(split)}.')
    return str(split)


def difficulty_in(settings: Settings, quiz: Quiz) -> int | None:
    levels, chosen = quiz.source.difficulties, settings.vars.get("difficulty")
    if not levels and chosen is None:
        return None
    if not levels:
        raise Unfit("vars.difficulty", f"the questions of {quiz.name} have no difficulties.")
    if type(chosen) is not int or chosen not in levels:
        wrong = "is needed" if chosen is None else f"can't be {shown(chosen)}"
        raise Unfit("vars.difficulty", f"{wrong}. {quiz.name} has {', '.join(map(str, levels)):.200}.")
    return chosen


def deal(quiz: Quiz, settings: Settings, seed: int) -> list[Batch]:
    """No question comes twice, and a longer session begins with the batches of a shorter one."""
    size, split = quiz.batch_size, split_in(settings)
    needed = size * quiz.interviewer.batches(settings)
    drawn = _draw(quiz.source, seed, difficulty_in(settings, quiz), split, needed)
    if len(drawn) < needed:
        problem = (
            f"a trial needs {needed:,} questions, and the {split} split of {quiz.name} has {len(drawn):,}"
        )
        raise Unfit("vars.split", f"{problem} for it. Add questions, or lower batch_size.")
    return [drawn[start : start + size] for start in range(0, needed, size)]


@functools.lru_cache(maxsize=32)
def _draw(source: Source, seed: int, difficulty: int | None, split: str, count: int) -> Batch:
    stream = source.stream(random.Random(f"{seed} {difficulty} {split}"), difficulty, split)
    drawn: dict[str, Question] = {}
    for question in itertools.islice(stream, count * _DRAWS_FOR_EACH):
        drawn.setdefault(question.text, question)
        if len(drawn) == count:
            break
    return tuple(drawn.values())
