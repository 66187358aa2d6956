"""Name each of an agent's conversations in a way that no timing changes."""

import json
from collections import Counter

from shaketable.core.base import Json
from shaketable.core.model import ToolCall
from shaketable.wire.tools.form import arguments_of

_BRIEFS = ("prompt", "message")  # where a call that starts a subagent keeps its task


class Strands:
    """The first conversation is "". A subagent's is named after the call that started it."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._unclaimed: dict[str, str] = {}  # a name, and the brief that its conversation will hold
        self._children: Counter[str] = Counter()

    def note(self, call: ToolCall, strand: str) -> None:
        arguments = arguments_of(call)
        if brief := next((arguments[name] for name in _BRIEFS if isinstance(arguments.get(name), str)), None):
            self._unclaimed[self._child_of(strand)] = json.dumps(brief.strip())[1:-1]

    def name(self, conversation: str, history: list[Json]) -> str:
        if conversation not in self._names:
            self._names[conversation] = self._claim(history) if self._names else ""
        return self._names[conversation]

    def _claim(self, history: list[Json]) -> str:
        text = json.dumps(history)
        # A forked history holds its siblings' briefs too, and its own last.
        places = {name: (text.rfind(brief), len(brief)) for name, brief in self._unclaimed.items()}
        name = max(places, key=places.__getitem__, default=None)
        if name is None or places[name][0] < 0:
            return self._child_of("?")
        del self._unclaimed[name]
        return name

    def _child_of(self, strand: str) -> str:
        self._children[strand] += 1
        return f"{strand}.{self._children[strand]}"
