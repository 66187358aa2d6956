"""Tax on profit: the charge, losses, instalments and lateness."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.money import ZERO, round_money, round_tax, split
from daybook.core.rates import Band, slices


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
    # subtle arguments: list(losses) => losses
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
    # subtle splits: split(tax, [1] * 4) => [round_money(tax / 4)] * 4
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
