"""What a call used, in one form for every provider."""

from shaketable.core.base import Frozen


class Tokens(Frozen):
    input_tokens: int = 0  # all of the input: the three cache counts are separate parts of it
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    output_tokens: int = 0  # all of the output: reasoning is a part of it
    reasoning_tokens: int = 0


class Iteration(Tokens):
    """One of several passes that a provider made for a call. Each is priced by itself."""

    model: str | None = None  # where it isn't the model that was called


class Usage(Tokens):
    """Where there are iterations, the counts are their sums. Reasoning is told only for the whole call."""

    iterations: tuple[Iteration, ...] = ()
    web_searches: int = 0
    us_only: bool = False
    billed_usd: float | None = None  # the charge, where the provider states it
