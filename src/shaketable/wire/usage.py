"""Read each provider's usage figures."""

from shaketable.core.usage import Usage


def openai_usage(raw: object) -> Usage | None:
    """From Chat Completions or Responses. None for anything that can't be trusted as a bill."""
    return _usage(raw, "prompt_tokens", "completion_tokens") or _usage(raw, "input_tokens", "output_tokens")


def anthropic_usage(raw: object) -> Usage | None:
    return _usage(raw, "input_tokens", "output_tokens")


def _usage(raw: object, inward: str, outward: str) -> Usage | None:
    if not isinstance(raw, dict) or inward not in raw or outward not in raw:
        return None
    return Usage(input_tokens=raw[inward], output_tokens=raw[outward])
