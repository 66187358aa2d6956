"""Check that each condition suits the question tasks, and that only they go to the chat agent."""

from collections.abc import Iterator
from pathlib import Path

from shaketable.core.plan import Plan
from shaketable.core.quiz import Quiz, Unfit
from shaketable.core.settings import Settings
from shaketable.design.conditions import Cell
from shaketable.questions.dealing import deal
from shaketable.support.userfile import Mistake

_OF_THE_MODEL = {"model", "max_output_tokens", "temperature", "reasoning_effort", "model_seed", "extra_body"}
_MEANINGFUL = {*_OF_THE_MODEL, "agent", "agent_args", "timeout_sec", "trial_usd", "pass_threshold", "vars"}
_UNSET = Settings()


def review_quizzes(cells: list[Cell], plan: Plan, quizzes: dict[str, Quiz], file: Path) -> Iterator[str]:
    folders = [name for name in plan.tasks if name not in quizzes]
    for cell in cells:
        settings = cell.condition.settings
        try:
            if settings.agent == "chat" and folders:
                raise Unfit("agent", f"chat has no tools, and {folders[0]} is a task for a sandbox.")
            for quiz in quizzes.values():
                _check_settings(settings, quiz)
                yield from quiz.interviewer.review(settings, quiz.batch_size)
                deal(quiz, settings, plan.block(quiz.name, 1).seed)
        except Unfit as unfit:
            raise Mistake(file, cell.key_of(unfit.setting), str(unfit)) from None
    for quiz in quizzes.values():
        yield from quiz.notices


def _check_settings(settings: Settings, quiz: Quiz) -> None:
    if settings.agent != "chat":
        raise Unfit("agent", f'{quiz.name} is a question task, which needs agent = "chat".')
    for name in Settings.model_fields:
        if name not in _MEANINGFUL and getattr(settings, name) != getattr(_UNSET, name):
            raise Unfit(name, "has no meaning for the chat agent. Remove it.")
