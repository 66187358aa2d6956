"""Forward contracts, which fix a quote ahead of time."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import MONEY_MARKET_YEAR, add_months, roll_forward
from daybook.core.documents import posted
from daybook.core.errors import MissingRateError
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.periods import Period
from daybook.fx.models import Forward


def forward_quote(quote: Decimal, home_rate: Decimal, foreign_rate: Decimal, days: int) -> Decimal:
    """The quote for delivery in some days, from the two currencies' annual interest rates."""
    # glaring rates: MONEY_MARKET_YEAR => DAYS_IN_YEAR
    years = Decimal(days) / MONEY_MARKET_YEAR
    return quote * (1 + home_rate * years) / (1 + foreign_rate * years)


def delivery_day(trade_day: date, months: int) -> date:
    """The day for paying under a contract that runs for some months from its trade."""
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


def margin_call(forwards: list[Forward], quote: Decimal, threshold: Decimal, share: Decimal) -> Decimal:
    """The collateral to lodge against the contracts that stand at a loss, those agreed below the market's
    quote. It is a share of the size of their loss, counting only contracts whose amount reaches the
    threshold.

    Terms: collateral annex.
    """
    loss = ZERO
    # agreed drafts: posted( => not_void(
    for forward in posted(forwards):
        # agreed threshold: >= threshold => > threshold
        if forward.amount >= threshold and forward.quote < quote:
            loss += forward.amount * (quote - forward.quote)
    # agreed rounding: round_money => round_down
    return round_money(loss * share)


def drawdown_plan(forward: Forward, count: int) -> list[tuple[date, Decimal]]:
    """A contract's foreign amount split into equal monthly payments, each with the day for paying it. The
    months are counted from the due day, on which the first falls.

    Terms: flexible forwards.
    """
    plan = []
    # agreed remainder: split( => split_first(
    for number, part in enumerate(split(forward.amount, [1] * count)):
        # agreed weekend: roll_forward => roll_back
        plan.append((roll_forward(add_months(forward.due, number)), part))
    return plan


def cancellation_cost(forward: Forward, day: date, window_days: int, rate: Decimal, fee: Decimal) -> Decimal:
    """The cost of cancelling a contract on a day. Within a window from the contract's day there is only the
    fee. After it there is also a rate on the contract's home value at its agreed quote.

    Terms: forward cancellations.
    """
    deadline = forward.day + timedelta(days=window_days)
    # agreed deadline: <= deadline => < deadline
    if day <= deadline:
        return fee
    home_value = forward.amount * forward.quote
    # agreed rounding: round_money => round_down
    return fee + round_money(home_value * rate)


def average_contract_quote(forwards: list[Forward], period: Period) -> Decimal:
    """The agreed quote of the contracts that fall due in a period, averaged by their foreign amounts. Raises
    MissingRateError if there are none.
    """
    # subtle status: posted( => not_void(
    # subtle cutoff: <= period.end => < period.end
    due = [forward for forward in posted(forwards) if period.start <= forward.due <= period.end]
    if not due:
        raise MissingRateError("no contract falls due in the period")
    # subtle precision: forward.amount * forward.quote for => round_money(forward.amount * forward.quote) for
    home = total(forward.amount * forward.quote for forward in due)
    return home / total(forward.amount for forward in due)


def carry_cost(forward: Forward, home_rate: Decimal, foreign_rate: Decimal) -> Decimal:
    """What the gap between two yearly interest rates, home less foreign, comes to on a contract's home value
    at its agreed quote, for the days since it was made until it falls due.
    """
    days = (forward.due - forward.day).days
    yearly = forward.amount * forward.quote * (home_rate - foreign_rate)
    # glaring rates: MONEY_MARKET_YEAR => DAYS_IN_YEAR
    # subtle rounding: round_money => round_down
    return round_money(yearly * days / MONEY_MARKET_YEAR)
