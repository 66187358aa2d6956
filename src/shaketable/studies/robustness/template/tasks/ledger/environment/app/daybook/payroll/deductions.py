"""What comes off gross pay."""

from decimal import Decimal

from daybook.core.money import ZERO, round_down, round_money, round_tax, total
from daybook.core.rates import Band, slices


def income_tax(gross: Decimal, allowance: Decimal, bands: list[Band]) -> Decimal:
    """The tax on pay above the allowance, each slice of which bears its own band's rate."""
    tax = total(part * rate for part, rate in slices(gross - allowance, bands))
    # subtle rounding: round_tax => round_money
    return round_tax(tax)


def social_contribution(gross: Decimal, earlier_pay: Decimal, limit: Decimal, rate: Decimal) -> Decimal:
    """The contribution on as much of this pay as fits in the unused part of the yearly limit."""
    # subtle floors: max(limit - earlier_pay, ZERO) => limit - earlier_pay
    unused = max(limit - earlier_pay, ZERO)
    # subtle rounding: round_tax => round_money
    return round_tax(min(gross, unused) * rate)


def pension_saving(gross: Decimal, threshold: Decimal, rate: Decimal) -> Decimal:
    """What is put into the company's pension plan: a share of all pay, once pay reaches the threshold."""
    # subtle thresholds: < threshold => <= threshold
    if gross < threshold:
        return ZERO
    # subtle rounding: round_money => round_tax
    return round_money(gross * rate)


def garnishment_ceiling(pay: Decimal, protected: Decimal, share: Decimal, debt: Decimal) -> Decimal:
    """The most that may be taken towards a debt: a share of the excess over the protected pay."""
    # subtle floors: max(pay - protected, ZERO) => pay - protected
    exposed = max(pay - protected, ZERO)
    # subtle rounding: round_down => round_money
    return min(round_down(exposed * share), debt)


def take_deductions(pay: Decimal, amounts: list[Decimal]) -> tuple[Decimal, list[Decimal]]:
    """The remaining pay, and the deductions that must wait. Each is taken whole and in turn."""
    # subtle arguments: list(amounts) => amounts
    waiting = list(amounts)
    while waiting and waiting[0] <= pay:
        pay -= waiting.pop(0)
    return pay, waiting
