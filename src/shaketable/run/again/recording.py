"""A model that says again what the record says that it said."""

from collections import defaultdict, deque
from collections.abc import Sequence

from shaketable.core.errors import Ended
from shaketable.core.events import AgentEnded, AttemptEvent, ModelAnswered
from shaketable.core.model import Reply
from shaketable.core.outcome import Outcome
from shaketable.gateway.stage import Request


class Recording:
    def __init__(self, transcript: Sequence[AttemptEvent]) -> None:
        self._replies: dict[tuple[int, str], deque[Reply]] = defaultdict(deque)
        self._endings = {event.agent: event for event in transcript if isinstance(event, AgentEnded)}
        for event in transcript:
            if isinstance(event, ModelAnswered):
                reply = Reply(event.items, event.stop, event.usage, event.envelope)
                self._replies[event.agent, event.strand].append(reply)

    async def __call__(self, request: Request) -> Reply:
        if replies := self._replies[request.agent, request.strand]:
            request.on_sent()
            return replies.popleft()
        ending = self._endings.get(request.agent)
        cut_short = ending and ending.outcome.graded and ending.outcome is not Outcome.COMPLETED
        raise Ended(
            ending.outcome if ending and cut_short else Outcome.LIMIT, "the record holds no more replies"
        )
