"""The plain way to ask: one batch, in one message."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from shaketable.core.base import Json
from shaketable.core.errors import ShaketableError
from shaketable.core.prompts import fill_in, placeholders
from shaketable.core.quiz import Turn, Unfit
from shaketable.core.settings import Settings
from shaketable.questions.dealing import VARIABLES
from shaketable.support.userfile import read_text

_PROMPT = (
    "Answer these {{ count }} questions. End your reply with one line for each: its number, a full stop, "
    "and the answer alone. To leave a question out, answer SKIP.\n\n{{ questions }}"
)
_OURS = {"count", "questions"}


def numbered(questions: Sequence[str]) -> str:
    return "\n".join(f"{number}. {text}" for number, text in enumerate(questions, start=1))


class PlainInterviewer:
    def __init__(self, file: Path | None) -> None:
        self.identity = self._template = read_text(file).strip() if file else _PROMPT
        if "questions" not in placeholders(self._template):
            raise ShaketableError(f"{file}: should hold {{{{ questions }}}}.")

    def review(self, settings: Settings, batch_size: int) -> Iterator[str]:
        used = placeholders(self._template) - _OURS
        if unset := used - set(settings.vars):
            raise Unfit(f"vars.{min(unset)}", "is in the prompt, but has no value.")
        used |= {*VARIABLES, *placeholders(settings.agent_args.system_prompt or "")}
        for name in sorted(settings.vars.keys() - used):
            yield f"vars.{name} changes nothing: no prompt holds {{{{ {name} }}}}."

    def batches(self, settings: Settings) -> int:
        return 1

    def prompt(self, turn: Turn) -> str:
        ours: Json = {"count": len(turn.questions), "questions": numbered(turn.questions)}
        return fill_in(self._template, turn.settings.vars | ours)

    def note(self, turn: Turn, right: int) -> Json:
        return {}

    def closing_question(self, settings: Settings) -> str | None:
        return None
