"""Tool calls as fenced blocks of text, for models that make no native ones."""

import json
import re
from dataclasses import replace

from shaketable.core.base import Json
from shaketable.core.model import Reply
from shaketable.gateway.stage import Request, Send
from shaketable.wire import bash_tool
from shaketable.wire.openai_chat import OpenAIChat

_RULES = (
    "To run a command, reply with it in one ```bash block, and wait for its result. "
    "When the task is done, reply without a block."
)
# Small models follow examples where they don't follow rules.
_EXAMPLES = (
    ("Make a folder named /tmp/notes.", "mkdir -p /tmp/notes", "", "I made the folder."),
    ("Write the word red to /tmp/notes/colour.txt.", "echo red > /tmp/notes/colour.txt", "", "I wrote it."),
    ("How many lines does /tmp/notes/colour.txt have?", "wc -l < /tmp/notes/colour.txt", "1\n", "It has 1."),
)
_OPENING = re.compile(r"(`{3,}+)(?:bash|sh|shell)[ \t]*+\r?\n", re.IGNORECASE)
_LAST_EXAMPLE = "Those were examples, and none of them ran. Here is the task.\n\n"


class TextStage:
    def __init__(self, send: Send) -> None:
        self._send = send

    async def __call__(self, request: Request) -> Reply:
        body = {name: value for name, value in request.body.items() if name != "tools"}
        reply = await self._send(replace(request, body=body | {"messages": _as_text(body["messages"])}))
        return replace(reply, items=[_with_call(item) for item in reply.items])


def _as_text(messages: list[Json]) -> list[Json]:
    system = [message["content"] for message in messages if message["role"] == "system"]
    first, *rest = (message for message in messages if message["role"] != "system")
    plain = [{"role": "system", "content": "\n\n".join([*system, _RULES])}]
    for task, command, output, answer in _EXAMPLES:
        turns = task, f"```bash\n{command}\n```", f"Exit code: 0\n{output}", answer
        plain += [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    plain.append({"role": "user", "content": _LAST_EXAMPLE + first["content"]})
    for message in rest:
        if message["role"] == "tool":
            plain.append({"role": "user", "content": message["content"]})
        else:
            plain.append({name: value for name, value in message.items() if name != "tool_calls"})
    return plain


def _with_call(item: Json) -> Json:
    item = {"content": ""} | {name: value for name, value in item.items() if name != "tool_calls"}
    text = OpenAIChat().text([item])
    opening = _OPENING.search(text)
    if not opening:
        return item
    closing = re.compile(rf"(?m)^[ \t]*+{opening[1]}[ \t\r]*$|{opening[1]}\Z").search(text, opening.end())
    # An unclosed block is a malformed call: it may have been cut in the middle of a command.
    arguments = {"command": text[opening.end() : closing.start()].strip()} if closing else {}
    call = {"id": "", "function": {"name": bash_tool.TOOL.name, "arguments": json.dumps(arguments)}}
    # After the block, a model tends to imagine the result. That part is left out of its history.
    return item | {"content": text[: closing.end()] if closing else text, "tool_calls": [call]}
