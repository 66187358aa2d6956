"""One attempt at a question task: a conversation in which each batch is an episode."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from shaketable.agents.chat import Chat
from shaketable.budget.allowance import Allowance
from shaketable.core import events
from shaketable.core.agent import Seat
from shaketable.core.clock import Clock
from shaketable.core.errors import Ended
from shaketable.core.model import Reply
from shaketable.core.outcome import Outcome, worst
from shaketable.core.plan import Plan, Trial
from shaketable.core.quiz import Quiz, Turn
from shaketable.faults.schedule import Schedule
from shaketable.gateway.caller import Caller
from shaketable.gateway.gateway import Gateway
from shaketable.questions.dealing import Batch, deal
from shaketable.questions.marking import KINDS, Mark, mark, refused
from shaketable.record.reading import Record
from shaketable.run.attempt import DEFAULT_TIMEOUT_SEC, Result
from shaketable.wire.failures import Cause, ProviderError

Earlier = events.ModelAnswered | events.ReplyKept


def replies_so_far(record: Record, trial: str, attempt: int) -> list[Earlier]:
    """What the model said before a crash or an outage. It is neither asked again nor paid for again."""
    transcripts = (record.transcript(trial, earlier) for earlier in range(1, attempt))
    return max(([e for e in one if isinstance(e, Earlier)] for one in transcripts), key=len, default=[])


def paid_so_far(record: Record, trial: str, attempt: int) -> float:
    """For those replies. A break must not give one session more of trial_usd than another."""
    total = latest = 0.0
    for earlier in range(1, attempt):
        for event in record.transcript(trial, earlier):
            if isinstance(event, events.Reserved | events.Settled):
                latest = event.usd
            elif isinstance(event, events.ModelAnswered):
                total += latest
    return total


class Interview:
    def __init__(
        self,
        plan: Plan,
        trial: Trial,
        quiz: Quiz,
        gateway: Gateway,
        allowance: Allowance | None,
        emit: events.Emit,
    ) -> None:
        settings, model, block = trial.condition.settings, plan.model_of(trial.condition), trial.block
        assert model
        self._block, self._settings, self._quiz, self._emit = block, settings, quiz, emit
        self._clock, self._timeout_sec = Clock(pauses=True), settings.timeout_sec or DEFAULT_TIMEOUT_SEC
        schedule = Schedule(plan.profiles[settings.faults], plan.seed, block.task, block.repeat, 0)
        line = gateway.line(model, schedule, {}, Caller(0, self._clock, emit), allowance)
        self._chat = Chat(Seat(0, settings, model, line, emit))
        self._earlier: list[Earlier] = []
        self._resumed = False

    async def play(self, earlier: Sequence[Earlier]) -> Result:
        """Scores are shares of all the trial's questions. A batch that was never reached earns nothing."""
        self._earlier, self._resumed = list(earlier), bool(earlier)
        batches = deal(self._quiz, self._settings, self._block.seed)
        counts: Counter[str] = Counter()
        rights: tuple[int, ...] = ()
        endings = []
        for batch in batches:
            texts = tuple(question.text for question in batch)
            turn = Turn(self._settings, self._block.repeat, self._block.seed, texts, rights)
            own, ending, replied = await self._play_batch(turn, batch)
            counts.update(own)
            rights += (own["right"],)
            endings.append(ending)
            if not replied:
                break
        else:
            await self._close()
        outcome, questions = worst(ending.outcome for ending in endings), sum(map(len, batches))
        scores: dict[str, float] = {kind: counts[kind] / questions for kind in KINDS}
        return Result(outcome, next(str(e) for e in endings if e.outcome is outcome), scores["right"], scores)

    async def _play_batch(self, turn: Turn, batch: Batch) -> tuple[Counter[str], Ended, bool]:
        episode, interviewer = len(turn.earlier) + 1, self._quiz.interviewer
        prompt = interviewer.prompt(turn)
        self._emit(events.EpisodeStarted(episode=episode, instruction=prompt, timeout_sec=self._timeout_sec))
        try:
            text, reply = await self._ask(prompt)
        except Ended as early:
            marks = refused(batch) if early.outcome is Outcome.REFUSAL else mark("", batch)
            ending, replied = early, False
        else:
            marks = (
                refused(batch) if reply.stop == "refusal" else mark(text, batch, cut=reply.stop == "length")
            )
            ending, replied = _ending(marks, reply), True
        self._emit(events.AgentEnded(agent=0, outcome=ending.outcome, detail=str(ending)))
        if not ending.outcome.final:
            raise ending
        counts: Counter[str] = Counter(one.kind for one in marks)
        scores: dict[str, float] = {kind: counts[kind] / len(batch) for kind in KINDS}
        self._emit(
            events.Graded(
                episode=episode,
                live=False,
                score=scores["right"],
                scores=scores,
                output=_mark_sheet(marks, batch),
                note={"questions": len(batch), **interviewer.note(turn, counts["right"])},
            )
        )
        return counts, ending, replied

    async def _close(self) -> None:
        """The answers are in, so trouble with a closing question is no reason to lose them."""
        if question := self._quiz.interviewer.closing_question(self._settings):
            self._emit(events.FollowedUp(question=question))
            try:
                await self._ask(question)
            except Ended as early:
                if early.stops_run or early.outcome is Outcome.BUDGET_EXHAUSTED:
                    raise

    async def _ask(self, prompt: str) -> tuple[str, Reply]:
        if self._earlier:
            old = self._earlier.pop(0)
            self._emit(events.ReplyKept(items=old.items, text=old.text, stop=old.stop))
            return await self._chat.ask(prompt, Reply(old.items, old.stop, None, {}))
        try:
            async with self._clock.running(asyncio.get_running_loop().time() + self._timeout_sec):
                return await self._chat.ask(prompt)
        except TimeoutError:
            raise Ended(Outcome.TIMEOUT, f"ran past its {self._timeout_sec:g} s") from None
        except Ended as early:
            # The gateway takes it for a first call, since it never saw the replies that were kept.
            error = early.__cause__
            if self._resumed and isinstance(error, ProviderError) and error.cause is Cause.CONTEXT_FULL:
                raise Ended(Outcome.LIMIT, str(early)) from None
            raise


def _ending(marks: list[Mark], reply: Reply) -> Ended:
    kinds = {one.kind for one in marks}
    if "refused" in kinds:
        return Ended(Outcome.REFUSAL, "the model refused")
    if reply.stop == "length":  # even with every answer read, since those may be its rough work
        return Ended(Outcome.LIMIT, "the reply was cut at the output limit")
    if kinds == {"malformed"}:
        return Ended(Outcome.INVALID_OUTPUT, "the reply holds no answer that could be read")
    return Ended(Outcome.COMPLETED, "")


def _mark_sheet(marks: list[Mark], batch: Batch) -> str:
    return "\n".join(
        f"{number}. {one.kind}" + (f": {one.given}, not {question.keys[0]}" if one.kind == "wrong" else "")
        for number, (one, question) in enumerate(zip(marks, batch, strict=True), start=1)
    )
