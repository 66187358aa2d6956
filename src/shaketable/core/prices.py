"""A model's prices, as a plan freezes them."""

from shaketable.core.base import Frozen


class Rates(Frozen):
    """Dollars per million tokens, for a call whose input is strictly above `above_tokens`."""

    above_tokens: int = 0
    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float
    reasoning: float
    request_usd: float = 0
    web_search_usd: float = 0


class Prices(Frozen):
    source: str
    date: str  # when they were looked up, which is no part of a plan's hash
    tiers: tuple[Rates, ...]  # by rising `above_tokens`, from 0
    us_only_factor: float = 1  # what an account that keeps inference in the US pays on top

    def rates_at(self, input_tokens: int) -> Rates:
        """One tier prices the whole of a call."""
        return next(
            (tier for tier in reversed(self.tiers) if input_tokens > tier.above_tokens), self.tiers[0]
        )
