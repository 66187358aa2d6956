"""From a question task's file to a quiz."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from shaketable.core.base import Json, Written
from shaketable.core.hashing import digest
from shaketable.core.quiz import InterviewerMaker, Quiz, Source
from shaketable.questions.asking import PlainInterviewer
from shaketable.questions.generators import GENERATORS, Generated
from shaketable.questions.gym import Gym
from shaketable.questions.listed import Listed
from shaketable.support.spelling import suggest
from shaketable.support.userfile import Mistake, read_toml, validate

MAX_BATCH_SIZE = 500
MARKING_VERSION = 1  # a run must not be resumed under other rules of marking


class QuestionFile(Written):
    version: Literal[1] = 1
    generator: str | None = None
    file: str | None = None
    reasoning_gym: str | None = None
    difficulties: list[Json] = []
    batch_size: int = Field(20, ge=1, le=MAX_BATCH_SIZE)
    study: str | None = None
    prompts: str | None = None


def load_quiz(file: Path, interviewers: Mapping[str, InterviewerMaker]) -> Quiz:
    written = validate(QuestionFile, read_toml(file), file)
    if written.study is not None and written.study not in interviewers:
        hint = suggest(written.study, interviewers)
        raise Mistake(file, "study", f"no study named '{written.study:.100}' asks questions. {hint}")
    maker = interviewers[written.study] if written.study else PlainInterviewer
    interviewer = maker(None if written.prompts is None else file.parent / written.prompts)
    source, notices = _source(written, file), []
    if isinstance(source, Gym) and source.has_its_own_scorer:
        notices.append(
            f"{file.stem}: only reasoning-gym's one stored answer counts as right."
            f" Check that the questions of {written.reasoning_gym} have no other."
        )
    identity = digest(MARKING_VERSION, source.identity, written.batch_size, interviewer.identity)
    return Quiz(file.stem, file, identity, written.batch_size, source, interviewer, tuple(notices))


def _source(written: QuestionFile, file: Path) -> Source:
    if [written.generator, written.file, written.reasoning_gym].count(None) != 2:
        raise Mistake(file, "generator", "give exactly one of generator, file and reasoning_gym.")
    if written.reasoning_gym is not None:
        return Gym(written.reasoning_gym, written.difficulties, file)
    if written.difficulties:
        raise Mistake(file, "difficulties", "is for reasoning_gym alone. Choose one with vars.difficulty.")
    if written.file is not None:
        return Listed(file.parent / written.file)
    if written.generator not in GENERATORS:
        hint = suggest(str(written.generator), GENERATORS)
        raise Mistake(file, "generator", f"none is named '{written.generator:.100}'. {hint}")
    return Generated(written.generator)
