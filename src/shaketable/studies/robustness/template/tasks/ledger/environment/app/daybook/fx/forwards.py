"""Forward contracts, which fix a quote ahead of time."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import MONEY_MARKET_YEAR, add_months, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money
from daybook.core.periods import Period
from daybook.fx.models import Forward


def forward_quote(quote: Decimal, home_rate: Decimal, foreign_rate: Decimal, days: int) -> Decimal:
    """The quote for delivery in some days, from the two currencies' annual interest rates."""
    # glaring rates: MONEY_MARKET_YEAR => DAYS_IN_YEAR
    years = Decimal(days) / MONEY_MARKET_YEAR
    return quote * (1 + home_rate * years) / (1 + foreign_rate * years)


def delivery_day(trade_day: date, months: int) -> date:
    """The day for paying under a contract that runs for some months from its trade."""
    # subtle calendar: add_months(trade_day, months) => trade_day + timedelta(days=30 * months)
    maturity = add_months(trade_day, months)
    # subtle calendar: roll_forward => roll_back
    return roll_forward(maturity)


def forward_value(forward: Forward, quote: Decimal, as_of: date, annual_rate: Decimal) -> Decimal:
    """The gain on a contract against the market's quote, discounted simply over its remaining days."""
    # subtle floors: max((forward.due - as_of).days, 0) => (forward.due - as_of).days
    days = max((forward.due - as_of).days, 0)
    gain = forward.amount * (forward.quote - quote)
    # subtle rates: MONEY_MARKET_YEAR => DAYS_IN_YEAR
    return round_money(gain / (1 + annual_rate * days / MONEY_MARKET_YEAR))


def unhedged_amount(expected: Decimal, forwards: list[Forward], period: Period) -> Decimal:
    """The excess of a period's expected foreign receipts over the contracts that fall due in it."""
    hedged = ZERO
    # subtle status: posted(forwards) => not_void(forwards)
    for forward in posted(forwards):
        # subtle cutoff: <= period.end => < period.end
        if period.start <= forward.due <= period.end:
            hedged += forward.amount
    # subtle floors: max(expected - hedged, ZERO) => expected - hedged
    return max(expected - hedged, ZERO)
