"""Anthropic's and OpenAI's prices, from the data that comes with genai-prices. Nothing is fetched."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal

from shaketable.core.prices import Rates
from shaketable.pricing.listing import WRITE_THEM, Listing, UnknownPrice, dearest, priced_today
from shaketable.support.spelling import nearest

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_US_ONLY_FACTOR = {"anthropic": 1.1, "openai": 1.0}
_SNAPSHOT = re.compile(r"-(20\d{6}|20\d\d-\d\d-\d\d|latest)$")


def catalogue_listing(provider: Literal["anthropic", "openai"], model_id: str) -> Listing:
    """The catalogue has no output limits."""
    source = f"genai-prices {version('genai-prices')}"
    model = _find(provider, model_id, source)
    price_lists = _price_lists(model, datetime.now(UTC))
    if any(prices.input_mtok is None or prices.output_mtok is None for prices in price_lists):
        raise UnknownPrice(f"{source} has no price for the text of {provider}/{model_id}. {WRITE_THEM}")
    starts = {0, *(start for prices in price_lists for start in _tier_starts(prices))}
    tiers = [dearest(start, (_rates(prices, start) for prices in price_lists)) for start in sorted(starts)]
    return Listing(priced_today(source, tiers, _US_ONLY_FACTOR[provider]), None, model.context_window)


def _find(provider: str, model_id: str, source: str) -> "ModelInfo":
    from genai_prices.data_snapshot import get_snapshot  # slow to import

    known = get_snapshot().find_provider(None, provider, None)
    model = known.find_model(model_id)
    # The catalogue matches by prefix, and would give a model's dearer successor the same price.
    if model and {model_id, _undated(model_id)} & set(_names(model)):
        return model
    hint = nearest(model_id, (other.id for other in known.models))
    problem = f"{source} has no price for {provider}/{model_id:.100}."
    raise UnknownPrice(
        " ".join(filter(None, [problem, hint, "For a new model, upgrade genai-prices.", WRITE_THEM]))
    )


def _undated(model_id: str) -> str:
    return _SNAPSHOT.sub("", model_id)


def _names(model: "ModelInfo") -> Iterator[str]:
    """The ids that an entry spells out in full."""
    from genai_prices.types import ClauseEquals, ClauseOr, ClauseStartsWith

    yield model.id
    clauses = [model.match]
    while clauses:
        match clauses.pop():
            case ClauseOr(or_=inner):
                clauses += inner
            case ClauseEquals(equals=name) | ClauseStartsWith(starts_with=name):
                yield name


def _price_lists(model: "ModelInfo", now: datetime) -> list["ModelPrice"]:
    """Each that a run which starts now may meet: today's, any hour's, and those announced for later."""
    from genai_prices.types import StartDateConstraint

    if not isinstance(model.prices, list):
        return [model.prices]
    possible: list[ModelPrice] = []
    for entry in model.prices:
        when = entry.constraint
        if when is None or (isinstance(when, StartDateConstraint) and when.active(now)):
            possible.clear()  # a later entry that holds all day replaces those before it
        possible.append(entry.prices)
    return possible


def _tier_starts(prices: "ModelPrice") -> Iterator[int]:
    for price in vars(prices).values():
        yield from (tier.start for tier in getattr(price, "tiers", ()))


def _rates(prices: "ModelPrice", above_tokens: int) -> Rates:
    def rate(key: str, otherwise: float = 0) -> float:
        price = getattr(prices, key)
        if price is None:
            return otherwise
        if isinstance(price, Decimal | int | float):
            return float(price)
        return float([price.base, *(tier.price for tier in price.tiers if tier.start <= above_tokens)][-1])

    inward, outward = rate("input_mtok"), rate("output_mtok")
    write = rate("cache_write_mtok", inward)
    return Rates(
        input=inward,
        cache_read=rate("cache_read_mtok", inward),
        cache_write=write,
        cache_write_1h=rate("cache_write_1h_mtok", write),
        output=outward,
        reasoning=rate("output_reasoning_mtok", outward),
        request_usd=rate("requests_kcount") / 1000,
        web_search_usd=rate("web_searches_kcount") / 1000,
    )
