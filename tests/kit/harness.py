"""A scripted model for real agent CLIs, on Anthropic's Messages and OpenAI's Responses."""

import json
import time

from kit.provider import APIS, BillingProvider

VERSIONS = {"claude-code": "2.1.358", "codex": "0.177.3"}


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def results(body):
    """Each tool result in a request, by its call's id."""
    if "messages" in body:
        blocks = [b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"]]
        return {b["tool_use_id"]: text_of(b["content"]) for b in blocks if b["type"] == "tool_result"}
    outputs = (item for item in body["input"] if item.get("type", "").endswith("_call_output"))
    return {item["call_id"]: text_of(item["output"]) for item in outputs}


class CliModel(BillingProvider):
    """`turns` lists each turn's (tool, input) calls. `script` may give an id prefix and other turns."""

    def __init__(self):
        super().__init__()
        self.turns, self.script = [], lambda body: None
        self.contents, self.times = [], []
        self.input_tokens = lambda body: 10

    def seen(self, turn, call=0):
        """What the model was shown for a call, which must be the same in every request."""
        name = f"call_{turn}_{call}"
        (shown,) = {results(body)[name] for body in self.requests if name in results(body)}
        return shown.partition("\n\n<system-reminder>")[0]

    async def _answer(self, request):
        self.contents.append(await request.read())
        self.times.append(time.monotonic())
        return await super()._answer(request)

    def _bill_and_reply(self, api, body, input_tokens, generation):
        super()._bill_and_reply(api, body, input_tokens, generation)
        prefix, turns = self.script(body) or ("call", self.turns)
        done = [int(name.split("_")[1]) for name in results(body) if name.startswith(f"{prefix}_")]
        turn = max(done, default=-1) + 1
        head = {"id": generation, "model": body["model"]}
        reply = api.reply(head, f"Thought {generation}", "Well.", None, (self.input_tokens(body), 10), {})
        for number, (tool, given) in enumerate(turns[turn] if turn < len(turns) else ()):
            name = f"{prefix}_{turn}_{number}"
            if api is APIS["anthropic"]:
                reply["content"].append({"type": "tool_use", "id": name, "name": tool, "input": given})
                reply["stop_reason"] = "tool_use"
                continue
            bare = {"type": "custom_tool_call", "input": given}
            call = (
                bare if isinstance(given, str) else {"type": "function_call", "arguments": json.dumps(given)}
            )
            namespace, _, tool = tool.rpartition(".")
            call |= {"namespace": namespace} if namespace else {}
            reply["output"].append(call | {"id": f"item_{name}", "call_id": name, "name": tool})
        return reply
