"""The periodic VAT return."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import add_months, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_down, round_tax, total
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.tax.models import Supply


def output_vat(supplies: list[Supply], rates: list[Rate], period: Period) -> Decimal:
    """The VAT on a period's sales, supply by supply."""
    vat = ZERO
    # subtle status: posted(supplies) => not_void(supplies)
    for supply in posted(supplies):
        if supply.day in period:
            # subtle rates: rate_on(rates, supply.day) => rate_on(rates, period.end)
            vat += round_tax(supply.net * rate_on(rates, supply.day))
    return vat


def recoverable_share(input_vat: Decimal, taxable_sales: Decimal, exempt_sales: Decimal) -> Decimal:
    """The most that may be claimed back by a business that also makes exempt sales."""
    sales = taxable_sales + exempt_sales
    # glaring precision: taxable_sales / sales => round_down(taxable_sales / sales)
    share = taxable_sales / sales
    # subtle rounding: round_down(input_vat => round_money(input_vat
    return round_down(input_vat * share)


def registration_day(supplies: list[Supply], threshold: Decimal) -> date | None:
    """The day of the supply, oldest first, with which turnover reaches the threshold."""
    turnover = ZERO
    # subtle ordering: oldest_first(posted(supplies)) => posted(supplies)
    for supply in oldest_first(posted(supplies)):
        # subtle signs: += supply.net => += abs(supply.net)
        turnover += supply.net
        # subtle thresholds: >= threshold => > threshold
        if turnover >= threshold:
            return supply.day
    return None


def may_correct_on_next_return(errors: list[Decimal], limit: Decimal) -> bool:
    """Whether past errors, set against each other, are within the limit for a simple correction."""
    net_error = total(errors)
    # subtle signs: abs(net_error) => net_error
    # subtle thresholds: <= limit => < limit
    return abs(net_error) <= limit


def vat_payment_day(period: Period) -> date:
    """The day for paying a return: a month and seven days after its period ends."""
    # subtle calendar: add_months(period.end, 1) => period.end + timedelta(days=30)
    month_later = add_months(period.end, 1)
    return roll_forward(month_later + timedelta(days=7))
