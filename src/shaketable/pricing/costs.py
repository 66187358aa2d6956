"""What a call cost, and the most that it could.

Sums are in decimal and rounded once, so that a call which uses all of its bounds costs exactly its worst
case, and not a rounding error more.
"""

from decimal import Decimal
from functools import lru_cache

from shaketable.core.prices import Prices
from shaketable.core.usage import Iteration, Tokens, Usage
from shaketable.pricing.catalogue import catalogue_listing
from shaketable.pricing.listing import UnknownPrice

_MILLION = 1_000_000


def cost_usd(usage: Usage, prices: Prices) -> float:
    """Raises UnknownPrice for an iteration on another model, where that model's price can't be found."""
    if usage.billed_usd is not None:
        return usage.billed_usd
    parts: tuple[Tokens, ...] = usage.iterations or (usage,)
    total = Decimal(0)
    for part in parts:
        other = part.model if isinstance(part, Iteration) else None
        total += _tokens_usd(part, _prices_of(other) if other else prices, us_only=usage.us_only)
    fees = prices.rates_at(max(part.input_tokens for part in parts))
    return float(total + _exact(fees.request_usd) + usage.web_searches * _exact(fees.web_search_usd))


def worst_case_usd(prices: Prices, input_tokens: int, output_tokens: int) -> float:
    """No call within these bounds costs more, unless it uses the provider's own tools."""
    reached = [tier for tier in prices.tiers if tier.above_tokens < max(input_tokens, 1)]
    inward = max(max(tier.input, tier.cache_read, tier.cache_write, tier.cache_write_1h) for tier in reached)
    outward = max(max(tier.output, tier.reasoning) for tier in reached)
    tokens = (input_tokens * _exact(inward) + output_tokens * _exact(outward)) / _MILLION
    fee = max(tier.request_usd for tier in reached)
    return float(tokens * _exact(max(prices.us_only_factor, 1)) + _exact(fee))


def _tokens_usd(tokens: Tokens, prices: Prices, *, us_only: bool) -> Decimal:
    rates = prices.rates_at(tokens.input_tokens)
    cached = tokens.cache_read_tokens + tokens.cache_write_tokens + tokens.cache_write_1h_tokens
    usd = (
        max(tokens.input_tokens - cached, 0) * _exact(rates.input)
        + tokens.cache_read_tokens * _exact(rates.cache_read)
        + tokens.cache_write_tokens * _exact(rates.cache_write)
        + tokens.cache_write_1h_tokens * _exact(rates.cache_write_1h)
        + max(tokens.output_tokens - tokens.reasoning_tokens, 0) * _exact(rates.output)
        + tokens.reasoning_tokens * _exact(rates.reasoning)
    ) / _MILLION
    return usd * _exact(prices.us_only_factor) if us_only else usd


@lru_cache(maxsize=64)
def _prices_of(model_id: str) -> Prices:
    """Only Anthropic's API hands a part of a call to another model."""
    try:
        prices = catalogue_listing("anthropic", model_id).prices
    except UnknownPrice:
        prices = None
    if prices is None:
        raise UnknownPrice(f"A part of the call ran on {model_id!r:.100}, whose price isn't known.")
    return prices


@lru_cache(maxsize=1024)
def _exact(rate: float) -> Decimal:
    return Decimal(repr(rate))
