"""What OpenRouter says of its models' prices, of a key's credit, and of a past call's cost.

Each function raises ShaketableError where OpenRouter can't be reached, or its answer can't be read.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from urllib.parse import quote

from shaketable.core.base import Json
from shaketable.core.errors import ShaketableError
from shaketable.core.prices import Prices, Rates
from shaketable.pricing.listing import WRITE_THEM, Listing, UnknownPrice, dearest, priced_today
from shaketable.pricing.openrouter_http import get_data
from shaketable.pricing.openrouter_rates import tiers_of
from shaketable.support.spelling import nearest, suggest

_MODEL_ID = re.compile(r"~?\w[\w.+-]*/\w[\w.+:-]*", re.ASCII)
_ONLY_ROUTES = ("floor", "exacto")
_REFUSED_VARIANTS = {
    "nitro": "may be billed at a priority rate that isn't listed. Pin a fast provider instead",
    "online": "adds a fee and search results to every call, so the cost has no bound",
    "batch": "is the price of the batch API, which these calls don't use",
}
# An endpoint's tag ends in its service tier, if it has one, and only a pin that names the tier reaches it.
_SERVICE_TIERS = {"fast": "fast", "priority": "fast", "ultrafast": "ultrafast", "flex": "flex"}
_MAX_USD = 1e12


async def listings(base_url: str, ids: Iterable[str]) -> dict[str, Listing]:
    """By the ids as they were given. These are the prices of each model's first provider."""
    listed_as = {model_id: _listed_id(model_id) for model_id in ids}
    if not listed_as:
        return {}
    url = f"{base_url.rstrip('/')}/models"
    models = _by("id", await get_data(url), url)
    # A permanent, dated name is shared by a model's variants, and means the plain one.
    dated = {str(m.get("canonical_slug")): m for name, m in models if ":" not in name}
    known = dated | dict(models)
    found = {}
    for model_id, name in listed_as.items():
        if name not in known:
            raise UnknownPrice(f"OpenRouter lists no model '{name}'. {nearest(name, dict(models))}".strip())
        model = known[name]
        top = model.get("top_provider")
        found[model_id] = Listing(
            priced_today(url, _tiers(model, name)),
            _tokens(top.get("max_completion_tokens")) if isinstance(top, dict) else None,
            _tokens(model.get("context_length")),
        )
    return found


async def pinned_listing(base_url: str, id: str, pin: Sequence[str]) -> Listing:
    """The dearest rates and the longest context among the pinned providers; an output that all can give."""
    name = _listed_id(id)
    if not pin:
        return (await listings(base_url, [id]))[id]
    url = f"{base_url.rstrip('/')}/models/{name}/endpoints"
    data = await get_data(url)
    if data is None:
        await listings(base_url, [id])  # for its near spellings
    endpoints = _by("tag", data.get("endpoints") if isinstance(data, dict) else data, url)
    if not endpoints:
        raise UnknownPrice(f"No provider on OpenRouter serves '{name}'.")
    tags = sorted({tag for tag, _ in endpoints})
    for provider in pin:
        if not any(_reaches(provider, tag) for tag in tags):
            known = suggest("", tags)
            raise UnknownPrice(f"'{provider}' doesn't serve '{name}' on OpenRouter. {known}")
    pinned = [endpoint for tag, endpoint in endpoints if any(_reaches(provider, tag) for provider in pin)]

    each = [Prices(source=url, date="", tiers=tuple(_tiers(endpoint, name))) for endpoint in pinned]
    starts = sorted({tier.above_tokens for prices in each for tier in prices.tiers})
    tiers = [dearest(start, (prices.rates_at(start + 1) for prices in each)) for start in starts]
    outputs = [_tokens(endpoint.get("max_completion_tokens")) for endpoint in pinned]
    contexts = [_tokens(endpoint.get("context_length")) for endpoint in pinned]
    return Listing(
        priced_today(url, tiers),
        min(filter(None, outputs), default=None),
        max(filter(None, contexts)) if all(contexts) else None,
    )


async def key_remaining_usd(base_url: str, key: str) -> float | None:
    """What is left of the key's own limit, or None if it has none. The account may hold less."""
    url = f"{base_url.rstrip('/')}/key"
    data = await get_data(url, key)
    if not isinstance(data, dict):
        raise _unreadable(url)
    left = data.get("limit_remaining")
    return None if left is None else float(_usd(left, url, least=-_MAX_USD))


async def generation_cost_usd(base_url: str, key: str, generation_id: str) -> float | None:
    """None while OpenRouter has no record of the whole cost."""
    url = f"{base_url.rstrip('/')}/generation?id={quote(generation_id, safe='', errors='replace')}"
    data = await get_data(url, key)
    if data is None:
        return None
    if not isinstance(data, dict):
        raise _unreadable(url)
    charges = [
        data.get("total_cost"),
        *([data.get("upstream_inference_cost")] if data.get("is_byok") else []),
    ]
    return None if None in charges else float(sum(_usd(charge, url) for charge in charges))


def _listed_id(model_id: str) -> str:
    """Without the suffixes that only choose among the same providers."""
    if len(model_id) > 200 or not _MODEL_ID.fullmatch(model_id):
        raise UnknownPrice(f"{model_id!r:.100} isn't an OpenRouter id, which has the form author/model.")
    name, *variants = model_id.split(":")
    for variant in variants:
        if variant in _REFUSED_VARIANTS:
            raise UnknownPrice(f"'{model_id}' can't be priced: :{variant} {_REFUSED_VARIANTS[variant]}.")
    return ":".join([name, *(variant for variant in variants if variant not in _ONLY_ROUTES)])


def _reaches(provider: str, tag: str) -> bool:
    """A provider's name stands for all of its regions and builds."""
    (wanted, wanted_tier), (offered, tier) = _route(provider), _route(tag)
    return wanted_tier == tier and offered[: len(wanted)] == wanted


def _route(slug: str) -> tuple[list[str], str | None]:
    parts = slug.lower().split("/")
    tier = _SERVICE_TIERS.get(parts[-1]) if len(parts) > 1 else None
    return (parts[:-1] if tier else parts), tier


def _tiers(entry: Json, name: str) -> list[Rates]:
    try:
        return tiers_of(entry.get("pricing"), name)
    except ValueError as error:
        raise UnknownPrice(f"'{name}' has no price on OpenRouter, because {error}. {WRITE_THEM}") from None


def _by(field: str, entries: object, url: str) -> list[tuple[str, Json]]:
    if not isinstance(entries, list):
        raise _unreadable(url)
    named = [(entry.get(field), entry) for entry in entries if isinstance(entry, dict)]
    return [(name, entry) for name, entry in named if isinstance(name, str) and name.isprintable()]


def _tokens(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None


def _usd(value: object, url: str, least: float = 0) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= _MAX_USD:
        raise _unreadable(url)
    return Decimal(repr(value))


def _unreadable(url: str) -> ShaketableError:
    return ShaketableError(f"{url} didn't answer as OpenRouter does. Check the address.")
