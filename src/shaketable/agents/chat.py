"""One conversation, with no tools and no sandbox."""

from shaketable.agents.patience import patiently
from shaketable.core.agent import Seat
from shaketable.core.base import Json
from shaketable.core.dialect import calls_in
from shaketable.core.model import Reply
from shaketable.core.prompts import fill_in
from shaketable.wire.dialects import DIALECTS

_SILENCE = "(no reply)"


class Chat:
    def __init__(self, seat: Seat) -> None:
        assert seat.line and seat.model
        self._settings, self._line, self._model = seat.settings, seat.line, seat.model
        self._dialect = DIALECTS[seat.model.api]
        self._system = fill_in(seat.settings.agent_args.system_prompt or "", seat.settings.vars)
        self._history: list[Json] = []

    async def ask(self, text: str, known: Reply | None = None) -> tuple[str, Reply]:
        """With `known`, the conversation moves on as if the model had just given that reply."""
        dialect = self._dialect
        history = [*self._history, dialect.user_item(text)]
        request = dialect.request(self._model, self._settings, self._system, history, [])
        reply = known or await patiently(self._line, request)
        said = dialect.text(reply.items)
        # Servers reject a history with an empty turn or an unanswered call, which would look like an outage.
        whole = reply.stop == "end" and said.strip() and not calls_in(dialect, reply.items)
        self._history = history + (
            reply.items if whole else dialect.assistant_items(said.strip() or _SILENCE)
        )
        return said, reply
