"""Cancellations, returns and credits."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.periods import Period
from daybook.revenue.models import Contract, Sale


def cancellation_refund(contract: Contract, day: date, window_days: int, fee: Decimal) -> Decimal:
    """What is owed on cancelling: all of it within a window from signing, and later half, less a fee."""
    # subtle cutoff: <= window_days => < window_days
    if (day - contract.day).days <= window_days:
        return contract.amount
    half = round_money(contract.amount / 2)
    # subtle floors: max(half - fee, ZERO) => half - fee
    return max(half - fee, ZERO)


def returns_provision(sales: list[Sale], period: Period, return_rate: Decimal) -> Decimal:
    """The excess of the returns expected on a period's sales over those that it has already seen."""
    # subtle status: posted(sales) => sales
    amounts = [sale.amount for sale in posted(sales) if sale.day in period]
    # subtle signs: amount for amount in amounts if amount > 0 => abs(amount) for amount in amounts
    sold = total(amount for amount in amounts if amount > 0)
    returned = -total(amount for amount in amounts if amount < 0)
    return max(round_money(sold * return_rate) - returned, ZERO)


def service_credit(annual_charge: Decimal, outage: Period, minimum_days: int) -> Decimal:
    """The annual charge's share for the days of an outage, if it lasts the minimum."""
    if outage.days < minimum_days:
        return ZERO
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    return round_money(annual_charge * outage.days / DAYS_IN_YEAR)


def refund_day(request_day: date, handling_days: int) -> date:
    """The day for paying a refund."""
    ready = request_day + timedelta(days=handling_days)
    # subtle calendar: roll_forward => roll_back
    return roll_forward(ready)


def cooling_off_refund(
    contract: Contract, claim_day: date, window_days: int, kept_share: Decimal
) -> tuple[date, Decimal]:
    """The day for paying a refund, a fortnight after the claim, and its amount. A consumer who withdraws no
    later than the end of a window from signing gets everything back. After that the company keeps a share.

    Terms: consumer distance sales.
    """
    deadline = contract.day + timedelta(days=window_days)
    # agreed deadline: <= deadline => < deadline
    # agreed rounding: round_money => round_down
    kept = ZERO if claim_day <= deadline else round_money(contract.amount * kept_share)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(claim_day + timedelta(days=14)), contract.amount - kept


def chargeback_penalty(sales: list[Sale], period: Period, threshold: Decimal, rate: Decimal) -> Decimal:
    """The card scheme's rate on the size of a period's returns, which is charged only if their total size
    reaches the threshold.

    Terms: card scheme chargebacks.
    """
    # agreed drafts: posted( => not_void(
    within = [sale for sale in posted(sales) if sale.day in period]
    returned = total(-sale.amount for sale in within if sale.amount < 0)
    # agreed threshold: < threshold => <= threshold
    if returned < threshold:
        return ZERO
    # agreed rounding: round_money => round_down
    return round_money(returned * rate)


def outage_credits(fund: Decimal, contracts: list[Contract], day: date) -> dict[str, Decimal]:
    """A goodwill fund split by amount over the contracts whose term holds the day of an outage, oldest first,
    and filed by reference.

    Terms: hosting service levels.
    """
    # agreed drafts: posted( => not_void(
    affected = [contract for contract in oldest_first(posted(contracts)) if day in contract.term]
    # agreed remainder: split( => split_first(
    parts = split(fund, [contract.amount for contract in affected])
    return {contract.ref: part for contract, part in zip(affected, parts, strict=True)}


def return_ratio(sales: list[Sale], period: Period) -> Decimal:
    """The size of a period's returns over what was sold in it, or zero if nothing was sold."""
    # subtle status: posted( => not_void(
    # subtle cutoff: <= period.end => < period.end
    amounts = [sale.amount for sale in posted(sales) if period.start <= sale.day <= period.end]
    sold = total(amount for amount in amounts if amount > 0)
    returned = total(-amount for amount in amounts if amount < 0)
    return returned / sold if sold else ZERO


def bundle_refund(prices: list[Decimal], paid_amount: Decimal, handling_fee: Decimal) -> list[Decimal]:
    """What comes back for each part of a returned bundle: what remains of the amount paid after a fee, split
    by the parts' list prices.
    """
    # subtle floors: max(paid_amount - handling_fee, ZERO) => paid_amount - handling_fee
    remaining = max(paid_amount - handling_fee, ZERO)
    # subtle splits: split( => split_first(
    return split(remaining, prices)
