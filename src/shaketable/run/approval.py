"""No paid call is made before the user has agreed to the worst case."""

from contextlib import suppress

from shaketable.core.budget import Approval, dollars
from shaketable.core.errors import ShaketableError
from shaketable.core.plan import Plan
from shaketable.gateway.gateway import read_key
from shaketable.pricing.openrouter import key_remaining_usd
from shaketable.record.reading import Record
from shaketable.run.progress import Progress
from shaketable.run.quote import Quote

_ROUNDING_USD = 1e-6


async def approve(plan: Plan, quote: Quote, record: Record, progress: Progress, *, yes: bool) -> Approval:
    """An earlier yes stands for as long as the plan, the budget and the worst case do."""
    for notice in quote.notices:
        progress.notice(notice)
    worst_case = quote.used_usd + quote.worst_case_usd
    earlier = record.sittings[-1].approval if record.sittings else None
    terms = (
        f"{quote.trials:,} trials of {plan.name} will cost at most {dollars(quote.worst_case_usd)},"
        f" which is {quote.bound_by}."
    )
    progress.notice(terms)
    if (
        earlier
        and (earlier.plan_hash, earlier.budget.name) == (plan.hash, quote.budget.name)
        and worst_case <= earlier.worst_case_usd + _ROUNDING_USD
    ):
        return earlier
    if not (yes or await progress.agrees()):
        raise ShaketableError(
            "Not approved, so no model was called. Say yes at a terminal, or pass --yes (yes=True in Python)."
        )
    by = "flag" if yes else "prompt"
    return Approval(plan_hash=plan.hash, budget=quote.budget, worst_case_usd=worst_case, by=by)


async def warn_of_low_keys(plan: Plan, quote: Quote, progress: Progress) -> None:
    keys = {
        (model.base_url, model.api_key_env): read_key(name, model)
        for name, model in plan.models.items()
        if model.provider == "openrouter" and model.prices
    }
    for (base_url, variable), key in keys.items():
        with suppress(ShaketableError):  # the first call will say what is wrong
            left = await key_remaining_usd(base_url or "", key or "")
            if left is not None and left < quote.remaining_usd:
                progress.notice(
                    f"Warning: OpenRouter says that the key in {variable} has {dollars(left)} left, which is"
                    f" less than the budget's {dollars(quote.remaining_usd)}."
                )
