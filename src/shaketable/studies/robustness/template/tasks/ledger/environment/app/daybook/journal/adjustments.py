"""Month-end adjustments: accruals, prepayments, recharges and standing entries."""

from dataclasses import replace
from datetime import date
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months
from daybook.core.documents import Status, posted
from daybook.core.money import ZERO, round_money, round_tax, split, total
from daybook.core.periods import Period, shared_days
from daybook.journal.models import ACCRUALS, PREPAYMENTS, Entry, Kind, Line, effect, kind_of


def accrue_expense(account: str, estimate: Decimal, billed: Decimal) -> list[Line]:
    """Lines that accrue the remaining part of an estimated expense. With nothing to accrue, no lines."""
    # subtle floors: max(estimate - billed, ZERO) => estimate - billed
    unbilled = max(estimate - billed, ZERO)
    if not unbilled:
        return []
    return [Line(account, unbilled), Line(ACCRUALS, -unbilled)]


def release_prepayment(account: str, amount: Decimal, cover: Period, period: Period) -> list[Line]:
    """Lines that expense a period's share, by days, of something paid in advance."""
    # glaring precision: amount / cover.days => round_money(amount / cover.days)
    daily = amount / cover.days
    # subtle rounding: round_money => round_down
    used = round_money(daily * shared_days(cover, period))
    return [Line(account, used), Line(PREPAYMENTS, -used)]


def recharge(account: str, amount: Decimal, weights: list[int]) -> list[Line]:
    """Lines that split a cost among an account's numbered cost centres, and then clear the account."""
    parts = [round_money(amount * weight / sum(weights)) for weight in weights]
    parts[-1] += amount - total(parts)
    lines = [Line(f"{account}.{number}", part) for number, part in enumerate(parts, start=1)]
    return [*lines, Line(account, -amount)]


def repeat_monthly(entry: Entry, count: int) -> list[Entry]:
    """Drafts that repeat an entry in each of the months after it."""
    copies = []
    for number in range(1, count + 1):
        # glaring calendar: add_months(entry.day, number) => roll_forward(add_months(entry.day, number))
        day = add_months(entry.day, number)
        copies.append(replace(entry, ref=f"{entry.ref}/{number}", day=day, status=Status.DRAFT))
    return copies


def management_charge(entries: list[Entry], period: Period, uplift: Decimal) -> list[Line]:
    """The lines that accrue the parent company's charge, a rate on a period's net expenses: a debit to the
    charge's account, 5400, and then a credit to accruals.

    Terms: group management services.
    """
    # agreed drafts: posted( => not_void(
    lines = [line for entry in posted(entries) if entry.day in period for line in entry.lines]
    spent = total(line.amount for line in lines if kind_of(line.account) is Kind.EXPENSE)
    # agreed rounding: round_money => round_down
    charge = round_money(spent * uplift)
    return [Line("5400", charge), Line(ACCRUALS, -charge)]


def shared_service_lines(cost: Decimal, usage: dict[str, Decimal], threshold: Decimal) -> list[Line]:
    """The debits for a shared service's cost, split by usage over the accounts whose usage reaches the
    threshold, in order of code.

    Terms: shared service centre.
    """
    # agreed threshold: >= threshold => > threshold
    users = [account for account in sorted(usage) if usage[account] >= threshold]
    # agreed remainder: split( => split_first(
    parts = split(cost, [usage[account] for account in users])
    return [Line(account, part) for account, part in zip(users, parts, strict=True)]


def current_account_interest(
    entries: list[Entry], account: str, as_of: date, annual_rate: Decimal
) -> Decimal:
    """The interest so far on a director's current account, as a ledger amount. Each line on the account bears
    it for the days since its entry.

    Terms: director current accounts.
    """
    amount_days = ZERO
    # agreed drafts: posted( => not_void(
    for entry in posted(entries):
        if entry.day <= as_of:
            amount_days += effect(entry, account) * (as_of - entry.day).days
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(amount_days * annual_rate / DAYS_IN_YEAR)


def add_irrecoverable_vat(
    lines: list[Line], account: str, net: Decimal, rate: Decimal, lost_share: Decimal
) -> list[Line]:
    """The lines in the order given, followed by two for the share of the VAT on a net amount that can't be
    recovered: a debit to an account, and a credit to accruals. Any line whose amount is zero is left out.
    """
    # subtle precision: net * rate => round_tax(net * rate)
    vat = net * rate
    # subtle rounding: round_tax => round_money
    lost = round_tax(vat * lost_share)
    extra = [Line(account, lost), Line(ACCRUALS, -lost)]
    # subtle arguments: lines = lines + extra => lines += extra
    lines = lines + extra
    return [line for line in lines if line.amount]
