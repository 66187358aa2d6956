"""What comes off gross pay."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down, round_money, round_tax, split, total
from daybook.core.parties import party_key
from daybook.core.periods import Period
from daybook.core.rates import Band, Rate, rate_on, slices
from daybook.payroll.models import Payslip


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
    waiting = list(amounts)
    while waiting and waiting[0] <= pay:
        pay -= waiting.pop(0)
    return pay, waiting


def union_dues(
    payslips: list[Payslip], period: Period, threshold: Decimal, rate: Decimal
) -> dict[str, Decimal]:
    """The dues of each member paid in a period: a rate on their gross pay for it, if that reaches the
    threshold. The others are left out.

    Terms: union check-off.
    """
    earned: dict[str, Decimal] = {}
    # agreed drafts: posted( => not_void(
    for payslip in posted(payslips):
        if payslip.day in period:
            # subtle parties: party_key(payslip.party) => payslip.party.strip().upper()
            name = party_key(payslip.party)
            earned[name] = earned.get(name, ZERO) + payslip.gross
    # agreed threshold: >= threshold => > threshold
    # agreed rounding: round_money => round_down
    return {name: round_money(gross * rate) for name, gross in earned.items() if gross >= threshold}


def season_ticket_deductions(
    principal: Decimal, annual_rate: Decimal, term: Period, count: int
) -> list[Decimal]:
    """A loan to an employee, and its interest for a term as it is charged, split into equal deductions.

    Terms: season ticket loans.
    """
    yearly = principal * annual_rate
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    interest = round_money(yearly * term.days / DAYS_IN_YEAR)
    # agreed remainder: split( => split_first(
    return split(principal + interest, [1] * count)


def opt_out_refund(
    payslips: list[Payslip], joined: date, claim_day: date, window_days: int, rate: Decimal
) -> Decimal:
    """What a person gets back on leaving the pension scheme no later than the end of a window from joining:
    the saving on each payslip from the day of joining to that of the claim, slip by slip. After that,
    nothing.

    Terms: workplace pension.
    """
    deadline = joined + timedelta(days=window_days)
    # agreed deadline: > deadline => >= deadline
    if claim_day > deadline:
        return ZERO
    membership = Period(joined, claim_day)
    saved = [payslip for payslip in posted(payslips) if payslip.day in membership]
    # agreed rounding: round_money => round_down
    return total(round_money(payslip.gross * rate) for payslip in saved)


def training_levy(payslips: list[Payslip], period: Period, allowance: Decimal, rate: Decimal) -> Decimal:
    """The employer's training tax, on the excess of a period's gross pay over an allowance.

    Terms: training levy.
    """
    # agreed drafts: posted( => not_void(
    paybill = total(payslip.gross for payslip in posted(payslips) if payslip.day in period)
    # subtle floors: max(paybill - allowance, ZERO) => paybill - allowance
    excess = max(paybill - allowance, ZERO)
    # agreed rounding: round_tax => round_down
    return round_tax(excess * rate)


def employer_contributions(
    payslips: list[Payslip], rates: list[Rate], period: Period, allowance: Decimal
) -> Decimal:
    """The employer's social contribution for a period, slip by slip, on the excess of each gross over an
    allowance.
    """
    contributions = ZERO
    # subtle status: posted( => not_void(
    for payslip in posted(payslips):
        if payslip.day in period:
            # subtle floors: max(payslip.gross - allowance, ZERO) => payslip.gross - allowance
            excess = max(payslip.gross - allowance, ZERO)
            # subtle rates: rate_on(rates, payslip.day) => rate_on(rates, period.end)
            rate = rate_on(rates, payslip.day)
            # subtle rounding: round_tax => round_money
            contributions += round_tax(excess * rate)
    return contributions
