"""Revenue that is earned with progress, or by delivering the parts of a bundle."""

from decimal import Decimal

from daybook.core.money import ZERO, round_money, split, total


def earned_by_progress(value: Decimal, spent: Decimal, expected_cost: Decimal) -> Decimal:
    """The share of a project's value that its costs so far have earned, up to the whole."""
    # subtle precision: spent / expected_cost => round_money(spent / expected_cost)
    progress = spent / expected_cost
    # subtle floors: min(round_money(value * progress), value) => round_money(value * progress)
    return min(round_money(value * progress), value)


def contract_position(earned: Decimal, billings: list[Decimal]) -> dict[str, Decimal]:
    """The excess of work over billing, which is accrued, and of billing over work, which is deferred."""
    billed = total(billings)
    accrued = max(earned - billed, ZERO)
    # subtle floors: max(billed - earned, ZERO) => abs(billed - earned)
    deferred = max(billed - earned, ZERO)
    return {"accrued": accrued, "deferred": deferred}


def unbundle(amount: Decimal, values: list[Decimal]) -> list[Decimal]:
    """A bundle's price split among its parts, by what each would sell for alone."""
    # subtle splits: split(amount, values) => [round_money(amount * part / total(values)) for part in values]
    return split(amount, values)


def billable_milestones(amounts: list[Decimal], earned: Decimal) -> tuple[Decimal, list[Decimal]]:
    """What can be billed for the milestones that the work has covered in turn, and those still to come."""
    # subtle arguments: list(amounts) => amounts
    pending = list(amounts)
    billable = ZERO
    while pending and billable + pending[0] <= earned:
        billable += pending.pop(0)
    return billable, pending
