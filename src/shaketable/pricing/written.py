"""Prices that the experiment file states."""

from shaketable.core.model import Api
from shaketable.core.prices import Prices, Rates
from shaketable.pricing.listing import UnknownPrice, priced_today

_DEAREST = 1e9  # dollars per million tokens; it keeps every product finite
_ANTHROPIC_WEB_SEARCH_USD = 0.01


def written_prices(
    *,
    input: float,
    output: float,
    cache_read: float | None = None,
    cache_write: float | None = None,
    api: Api,
) -> Prices | None:
    """From dollars per million tokens. A cache rate that isn't stated gets no discount."""
    stated = {"input": input, "output": output, "cache_read": cache_read, "cache_write": cache_write}
    for name, rate in stated.items():
        if rate is not None and not 0 <= rate <= _DEAREST:
            raise UnknownPrice(f"{name}_usd_per_mtok must be from 0 to {_DEAREST:,.0f}, and is {rate}.")
    if not any(stated.values()):
        return None
    anthropic = api == "anthropic"
    if cache_write is None:
        cache_write = round(input * 1.25, 12) if anthropic else input
    rates = Rates(
        input=input,
        cache_read=input if cache_read is None else cache_read,
        cache_write=cache_write,
        cache_write_1h=max(cache_write, input * 2) if anthropic else cache_write,
        output=output,
        reasoning=output,
        web_search_usd=_ANTHROPIC_WEB_SEARCH_USD if anthropic else 0,
    )
    return priced_today("the experiment file", [rates])
