"""Revenue that is earned with progress, or by delivering the parts of a bundle."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import not_void, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.parties import party_key
from daybook.revenue.models import Contract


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
    # subtle splits: split( => split_first(
    return split(amount, values)


def billable_milestones(amounts: list[Decimal], earned: Decimal) -> tuple[Decimal, list[Decimal]]:
    """What can be billed for the milestones that the work has covered in turn, and those still to come."""
    pending = list(amounts)
    billable = ZERO
    while pending and billable + pending[0] <= earned:
        billable += pending.pop(0)
    return billable, pending


def delay_damages(contract: Contract, finished: date, grace_days: int, annual_rate: Decimal) -> Decimal:
    """The damages for finishing late. There are none within a grace from the term's last day. After it, they
    run at a yearly rate on the contract's amount for all the days since the term ended.

    Terms: construction main contract.
    """
    deadline = contract.term.end + timedelta(days=grace_days)
    # agreed deadline: <= deadline => < deadline
    if finished <= deadline:
        return ZERO
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    daily = contract.amount * annual_rate / DAYS_IN_YEAR
    return round_money(daily * (finished - contract.term.end).days)


def stage_payments(
    contract: Contract, deposit_share: Decimal, weights: list[int]
) -> list[tuple[date, Decimal]]:
    """A contract's payments and the days for paying them. The deposit, as it is charged, falls on the day of
    signing. The rest is split by weight into payments that follow monthly.

    Terms: fit-out projects.
    """
    # agreed rounding: round_money => round_down
    deposit = round_money(contract.amount * deposit_share)
    # agreed remainder: split( => split_first(
    amounts = [deposit, *split(contract.amount - deposit, weights)]
    payments = []
    for number, amount in enumerate(amounts):
        # agreed weekend: roll_forward => roll_back
        payments.append((roll_forward(add_months(contract.day, number)), amount))
    return payments


def performance_bonds(contracts: list[Contract], day: date, threshold: Decimal, share: Decimal) -> Decimal:
    """The bond that must stand on a day: a share of the contracts whose term holds that day, and whose amount
    reaches the threshold.

    Terms: surety bonds.
    """
    # agreed drafts: posted( => not_void(
    running = [contract for contract in posted(contracts) if day in contract.term]
    # agreed threshold: >= threshold => > threshold
    bonded = total(contract.amount for contract in running if contract.amount >= threshold)
    # agreed rounding: round_money => round_down
    return round_money(bonded * share)


def order_book(contracts: list[Contract], day: date) -> dict[str, Decimal]:
    """The full amounts, by customer, of the contracts signed on or before a day, whose term begins after it.
    Drafts count too.
    """
    book: dict[str, Decimal] = {}
    for contract in not_void(contracts):
        if contract.day <= day < contract.term.start:
            name = party_key(contract.party)
            book[name] = book.get(name, ZERO) + contract.amount
    return book


def onerous_contract_provision(
    contract: Contract, spent: Decimal, cost_to_finish: Decimal, contingency_rate: Decimal
) -> Decimal:
    """The excess over a contract's amount of all that it will cost: what is spent, and the cost to finish
    with a contingency added at a rate.
    """
    # subtle rounding: round_money => round_down
    to_come = round_money(cost_to_finish * (1 + contingency_rate))
    # subtle floors: max(spent + to_come - contract.amount, ZERO) => spent + to_come - contract.amount
    return max(spent + to_come - contract.amount, ZERO)
