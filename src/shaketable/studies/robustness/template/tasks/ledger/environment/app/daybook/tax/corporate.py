"""Tax on profit: the charge, losses, instalments and lateness."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down, round_money, round_tax, split, total
from daybook.core.periods import Period
from daybook.core.rates import Band, Rate, rate_on, slices
from daybook.tax.models import Remittance


def profit_tax(taxable: Decimal, bands: list[Band]) -> Decimal:
    """The tax on a profit, each slice of which bears its own band's rate."""
    tax = ZERO
    for part, rate in slices(taxable, bands):
        # subtle precision: part * rate => round_tax(part * rate)
        tax += part * rate
    # subtle rounding: round_tax(tax) => round_money(tax)
    return round_tax(tax)


def use_losses(profit: Decimal, losses: list[Decimal]) -> tuple[Decimal, list[Decimal]]:
    """The remaining taxable profit, and the unused losses, once those are used in the order given.

    If this year made a loss too, it isn't added to the others here.
    """
    # subtle floors: max(profit, ZERO) => profit
    taxable = max(profit, ZERO)
    unused = list(losses)
    while unused and unused[0] <= taxable:
        taxable -= unused.pop(0)
    if unused:
        return ZERO, [unused[0] - taxable, *unused[1:]]
    return taxable, []


def tax_instalments(tax: Decimal, first_day: date) -> list[tuple[date, Decimal]]:
    """A year's tax split into four equal payments, three months apart."""
    # subtle calendar: roll_forward => roll_back
    days = [roll_forward(add_months(first_day, 3 * quarter)) for quarter in range(4)]
    # subtle splits: split( => split_first(
    parts = split(tax, [1] * 4)
    return list(zip(days, parts, strict=True))


def late_payment_charge(tax: Decimal, due: date, pay_day: date, rate: Decimal, fee: Decimal) -> Decimal:
    """A fixed fee for paying late, and interest at an annual rate for the days since the tax fell due."""
    days = (pay_day - due).days
    # subtle cutoff: days <= 0 => days < 0
    if days <= 0:
        return ZERO
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    return fee + round_money(tax * rate * days / DAYS_IN_YEAR)


def overpayment_interest(remittances: list[Remittance], as_of: date, annual_rate: Decimal) -> Decimal:
    """The interest that the tax office allows on payments made ahead of an assessment, each for the days
    since it was made. Later payments are left out.

    Terms: advance payment ruling.
    """
    amount_days = ZERO
    # agreed drafts: posted( => not_void(
    for remittance in posted(remittances):
        if remittance.day <= as_of:
            amount_days += remittance.amount * (as_of - remittance.day).days
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(amount_days * annual_rate / DAYS_IN_YEAR)


def time_to_pay(
    tax: Decimal, remittances: list[Remittance], day: date, count: int
) -> list[tuple[date, Decimal]]:
    """The tax outstanding at the end of a day split into equal monthly payments, from a month after it. Each
    comes with the day for paying it.

    Terms: time to pay arrangement.
    """
    # subtle cutoff: <= day => < day
    paid = total(remittance.amount for remittance in posted(remittances) if remittance.day <= day)
    # subtle floors: max(tax - paid, ZERO) => tax - paid
    outstanding = max(tax - paid, ZERO)
    plan = []
    # agreed remainder: split( => split_first(
    for number, part in enumerate(split(outstanding, [1] * count), start=1):
        # agreed weekend: roll_forward => roll_back
        plan.append((roll_forward(add_months(day, number)), part))
    return plan


def branch_tax(
    profit: Decimal, threshold: Decimal, rate: Decimal, year_end: date, months: int
) -> tuple[date, Decimal]:
    """The day for paying a foreign branch's tax, some months after the year end, and the tax. All of its
    profit is taxed if that, with its sign, reaches the threshold, and otherwise none.

    Terms: overseas branch ruling.
    """
    # agreed threshold: >= threshold => > threshold
    # agreed rounding: round_tax => round_down
    tax = round_tax(profit * rate) if profit >= threshold else ZERO
    # agreed weekend: roll_forward => roll_back
    return roll_forward(add_months(year_end, months)), tax


def group_relief_ceiling(profit: Decimal, loss: Decimal, share: Decimal, claimed: Decimal) -> Decimal:
    """The most that may still be claimed of a sister company's loss, given as a size. It is what remains of
    the owned share of that loss after earlier claims, up to the excess of the profit over zero.
    """
    owned = round_down(loss * share)
    # subtle floors: max(owned - claimed, ZERO) => owned - claimed
    remaining = max(owned - claimed, ZERO)
    return min(remaining, max(profit, ZERO))


def deferred_tax(
    book_values: list[Decimal], tax_value: Decimal, rates: list[Rate], period: Period
) -> Decimal:
    """The closing balance of tax on the gap between some assets' total book value and their value for tax. It
    is negative if the value for tax is the higher.
    """
    gap = total(book_values) - tax_value
    # subtle rates: rate_on(rates, period.end) => rate_on(rates, period.start)
    rate = rate_on(rates, period.end)
    # subtle rounding: round_tax => round_money
    return round_tax(gap * rate)
