"""Where a model is served, from its table and its provider's conventions."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from shaketable.core.model import Api, Model, Provider
from shaketable.design.schema import ModelTable
from shaketable.support.userfile import Mistake

_HOSTED_CONCURRENCY = 64


@dataclass(frozen=True)
class Vendor:
    base_url: str
    apis: tuple[Api, ...]  # the default first


VENDORS: dict[Provider, Vendor] = {
    "openrouter": Vendor("https://openrouter.ai/api/v1", ("openai-chat", "openai-responses", "anthropic")),
    "anthropic": Vendor("https://api.anthropic.com/v1", ("anthropic",)),
    "openai": Vendor("https://api.openai.com/v1", ("openai-responses", "openai-chat")),
}


def vendor_at(base_url: str | None) -> Provider | None:
    host = urlsplit(base_url or "").hostname
    return next((name for name, v in VENDORS.items() if urlsplit(v.base_url).hostname == host), None)


def endpoint(table: ModelTable, file: Path, key: str) -> Model:
    """The model, as yet without prices."""
    # No message repeats the variable or the address, since either could hold a key.
    if table.api_key_env is not None and not re.fullmatch(r"[A-Za-z_]\w{0,63}", table.api_key_env, re.ASCII):
        raise Mistake(file, f"{key}.api_key_env", "should be the name of a variable, not the key itself.")
    if table.base_url is not None:
        base_url = _base_url(table.base_url, file, f"{key}.base_url")
    elif table.provider:
        base_url = _usual_url(table.provider, file)
    else:
        raise Mistake(file, f"{key}.base_url", f"is missing. Or set provider: {', '.join(VENDORS)}.")
    provider = table.provider or vendor_at(base_url)
    api = table.api or (VENDORS[provider].apis[0] if provider else "openai-chat")
    if provider and api not in VENDORS[provider].apis:
        raise Mistake(file, f"{key}.api", f"{provider} speaks {' and '.join(VENDORS[provider].apis)}.")
    if table.pin and provider != "openrouter":
        raise Mistake(file, f"{key}.pin", 'needs provider = "openrouter".')
    return Model(
        id=table.id,
        api=api,
        other_apis=VENDORS[provider].apis[1:] if provider and not table.api else (),
        base_url=base_url,
        api_key_env=table.api_key_env or (f"{provider.upper()}_API_KEY" if provider else None),
        tool_calls=table.tool_calls,
        provider=provider,
        pin=tuple(table.pin),
        stream=bool(provider) if table.stream is None else table.stream,
        max_concurrent=table.max_concurrent or (_HOSTED_CONCURRENCY if provider else None),
        max_output_tokens=table.max_output_tokens,
    )


def _usual_url(provider: Provider, file: Path) -> str:
    variable = f"{provider.upper()}_BASE_URL"
    if not (chosen := os.environ.get(variable, "").strip()):
        return VENDORS[provider].base_url
    url = _base_url(chosen, file, f"the variable {variable}")
    # Anthropic's own clients add /v1 to the variable.
    return f"{url.removesuffix('/v1')}/v1" if provider == "anthropic" else url


def _base_url(text: str, file: Path, key: str) -> str:
    try:
        url = urlsplit(text.strip())
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise Mistake(file, key, "should be an address such as http://127.0.0.1:8080/v1.")
    if url.username or url.password or url.query or url.fragment:
        raise Mistake(file, key, "is recorded, so it can't hold a password or a query. Use api_key_env.")
    if url.path.rstrip("/").endswith(("/chat/completions", "/responses", "/messages")):
        raise Mistake(file, key, "should end at /v1.")
    return url.geturl().rstrip("/")
