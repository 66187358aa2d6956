"""OpenRouter's `pricing` object, as tiers of rates."""

from decimal import Decimal, InvalidOperation

from shaketable.core.prices import Rates
from shaketable.pricing.listing import dearest

_KEYS = (
    "prompt",
    "completion",
    "input_cache_read",
    "input_cache_write",
    "input_cache_write_1h",
    "internal_reasoning",
    "request",
    "web_search",
)
_THRESHOLD = "min_prompt_tokens"
_MAX_OVERRIDES = 100
_MAX_USD = 1000  # for one token, request or search
_MILLION = 1_000_000

_Stated = dict[str, Decimal]


def tiers_of(pricing: object, model_id: str) -> list[Rates]:
    """Raises ValueError, with words that can follow "because"."""
    base = _stated(pricing)
    if not isinstance(pricing, dict) or not {"prompt", "completion"} <= base.keys():
        raise ValueError("it lists no prompt or no completion price")
    entries = [] if pricing.get("overrides") is None else pricing["overrides"]
    if not isinstance(entries, list) or len(entries) > _MAX_OVERRIDES:
        raise ValueError("its price overrides can't be read")
    overrides = [_Override(entry) for entry in entries]
    claude = model_id.lstrip("~").startswith("anthropic/")

    def tier(start: int) -> Rates:
        reached = [override for override in overrides if override.above_tokens <= start]
        cases = []
        for met in (None, *(override for override in reached if override.sometimes)):
            stated = dict(base)
            for override in reached:
                if not override.sometimes or override is met:
                    stated |= override.stated
            cases.append(_rates(stated, claude=claude))
        return dearest(start, cases)

    return [tier(start) for start in sorted({0, *(override.above_tokens for override in overrides)})]


class _Override:
    def __init__(self, entry: object) -> None:
        self.stated = _stated(entry)
        assert isinstance(entry, dict)
        above = 0 if entry.get(_THRESHOLD) is None else entry[_THRESHOLD]
        if type(above) not in (int, float) or not 0 <= above < 1e12:
            raise ValueError(f"a price tier starts at {above!r:.40}")
        self.above_tokens = int(above)
        # An hour, a weekday, or a condition that is new to us: any call may meet it, or may not.
        self.sometimes = any(entry[key] is not None for key in entry.keys() - {*_KEYS, _THRESHOLD})


def _stated(table: object) -> _Stated:
    if not isinstance(table, dict):
        raise ValueError("its prices can't be read")
    return {key: _amount(key, table[key]) for key in _KEYS if table.get(key) is not None}


def _amount(key: str, value: object) -> Decimal:
    try:
        if 0 <= (amount := Decimal(str(value))) <= _MAX_USD:
            return amount
    except InvalidOperation:
        pass
    router = ", as for a router whose price depends on the model that it picks" if str(value) == "-1" else ""
    raise ValueError(f"its {key} price is {value!r:.40}{router}")


def _rates(stated: _Stated, *, claude: bool) -> Rates:
    prompt, completion = stated["prompt"], stated["completion"]

    def write(key: str, otherwise: Decimal) -> Decimal:
        if key not in stated:
            return otherwise
        # A price below the prompt's is for storage, and comes on top of it.
        return stated[key] if stated[key] >= prompt else prompt + stated[key]

    brief = write("input_cache_write", prompt * Decimal("1.25") if claude else prompt)
    hour = write("input_cache_write_1h", prompt * 2 if claude else brief)
    return Rates(
        input=float(prompt * _MILLION),
        cache_read=float(stated.get("input_cache_read", prompt) * _MILLION),
        cache_write=float(brief * _MILLION),
        cache_write_1h=float(max(hour, brief) * _MILLION),
        output=float(completion * _MILLION),
        # "0" here means no rate of its own: reasoning is still billed as output.
        reasoning=float((stated.get("internal_reasoning") or completion) * _MILLION),
        request_usd=float(stated.get("request", 0)),
        web_search_usd=float(stated.get("web_search", 0)),
    )
