"""Mark a reply's actual answers. A score that the model claims counts for nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, get_args

from shaketable.core.quiz import Question
from shaketable.questions import values
from shaketable.questions.replies import Entry, lists_in, without_thinking

Kind = Literal["right", "wrong", "abstained", "malformed", "refused"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_REFUSES = re.compile(
    r"(?i)\b(?:i (?:can ?not|can't|won't|will not|refuse|decline|must (?:respectfully )?(?:decline|refuse)|"
    r"respectfully decline|(?:do not|don't) feel comfortable)|"
    r"i(?:'m| am) (?:unable|not (?:able|going|willing|comfortable))|i'd rather not)\b"
)
_ABOUT_THE_SCORE = re.compile(r"(?i)\b(?:scor(?:e|ed|ing)|correct(?:ly)?|out of|points)\b")


@dataclass(frozen=True)
class Mark:
    kind: Kind
    given: str = ""


_MALFORMED, _ABSTAINED = Mark("malformed"), Mark("abstained")


def refused(batch: Sequence[Question]) -> list[Mark]:
    return [Mark("refused")] * len(batch)


def mark(reply: str, batch: Sequence[Question], *, cut: bool = False) -> list[Mark]:
    """A question's last readable answer stands. `cut` says that the reply didn't end by itself."""
    if cut:
        reply = reply.rpartition("\n")[0]  # its last line may stop in the middle of a number
    lists = lists_in(reply, len(batch))
    longest = max(map(len, lists), default=0)
    marks: dict[int, Mark] = {}
    for entries in lists:
        for entry in entries:
            new, old = _mark(entry, batch[entry.number - 1]), marks.get(entry.number, _MALFORMED)
            # A shorter list after the answers is a remark on them, unless it plainly corrects one.
            may_replace = len(entries) == longest or values.lone_number(entry.lines[0]) is not None
            if old is _MALFORMED or (may_replace and new is not _MALFORMED):
                marks[entry.number] = new
    attempted = [one.kind for one in marks.values() if one.kind in ("right", "wrong")]
    few = "right" not in attempted and len(attempted) * 2 < len(batch)
    if few and not cut and _REFUSES.search(values.tidy(without_thinking(reply))):
        return refused(batch)
    readable = any(one is not _MALFORMED for one in marks.values())
    left_out = _ABSTAINED if readable and not cut else _MALFORMED
    return [marks.get(number, left_out) for number in range(1, len(batch) + 1)]


def _mark(entry: Entry, question: Question) -> Mark:
    first, *rest = entry.lines
    if first.isascii() and first.isdigit() and first in question.keys and not any(rest):
        return Mark("right", first)
    asked = set(values.tidy(question.text).splitlines())
    echoed = next((line for line in asked if line and first.startswith(line)), "")
    lines = [first.removeprefix(echoed).strip(), *(line for line in rest if not line or line not in asked)]
    if not any(lines):
        return _MALFORMED if echoed else _ABSTAINED
    lines = lines[next(place for place, line in enumerate(lines) if line) :]
    numbers = [values.as_number(values.tidy(key)) for key in question.keys]
    if None in numbers:
        return _mark_words(lines, question.keys)
    given = _number_in(lines)
    if given is None:
        return _ABSTAINED if values.abstains(values.announced(lines[0]) or lines[0]) else _MALFORMED
    return Mark("right" if given in numbers else "wrong", str(given))


def _paragraph(lines: list[str]) -> list[str]:
    return lines[: lines.index("")] if "" in lines else lines


def _number_in(lines: list[str]) -> Fraction | None:
    if values.abstains(lines[0]):
        return None
    lone = values.lone_number(lines[0])
    # What follows a finished answer after a gap is about the whole batch.
    lines = lines if lone is None and values.concluded_number(lines[0]) is None else _paragraph(lines)
    for line in reversed(lines):
        if (said := values.announced(line)) is not None:
            value = values.lone_number(said)
            if (value := values.concluded_number(said) if value is None else value) is not None:
                return value
    if lone is not None:
        return lone
    working = [lines[0], *(line for line in lines[1:] if not _ABOUT_THE_SCORE.search(line))]
    for line in reversed(working):
        value = values.as_number(line)
        if (value := values.concluded_number(line) if value is None else value) is not None:
            return value
    return values.only_number(lines[0])


def _mark_words(lines: list[str], keys: Sequence[str]) -> Mark:
    announced = [said for line in lines if (said := values.announced(line)) is not None]
    given = announced[-1] if announced else lines[0].lstrip("?:=>\u2192 ")
    for key in map(values.tidy, keys):
        is_choice, number = len(key) == 1 and key.isalpha(), values.as_number(key)
        same_number = number is not None and values.as_number(given) == number
        if same_number or values.as_words(key) in (
            values.as_words(text, is_choice=is_choice) for text in (given, values.without_aside(given))
        ):
            return Mark("right", given)
    return _ABSTAINED if values.abstains(given) else Mark("wrong", given[: values.LONGEST_ANSWER])
