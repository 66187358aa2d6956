"""Figures for the board pack."""

from decimal import Decimal
from math import ceil

from daybook.core.dates import DAYS_IN_YEAR
from daybook.core.money import ZERO, round_down, round_money
from daybook.core.periods import Period


def days_sales_outstanding(debtors: Decimal, sales: Decimal, period: Period) -> Decimal:
    """How many days of a period's sales the debtors stand for, as a ratio."""
    # glaring precision: sales / period.days => round_money(sales / period.days)
    daily_sales = sales / period.days
    return debtors / daily_sales


def annual_run_rate(sales: Decimal, period: Period) -> Decimal:
    """The sales of a year that goes on as the period did."""
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # subtle rounding: round_money => round_down
    return round_money(sales * DAYS_IN_YEAR / period.days)


def break_even_sales(fixed_costs: Decimal, price: Decimal, cost_share: Decimal) -> tuple[Decimal, int]:
    """The sales that cover the fixed costs, and the whole units that it takes to make them."""
    # subtle precision: price * (1 - cost_share) => round_money(price * (1 - cost_share))
    contribution = price * (1 - cost_share)
    return round_money(fixed_costs * price / contribution), ceil(fixed_costs / contribution)


def dividend_ceiling(reserves: Decimal, profit: Decimal, payout_share: Decimal) -> Decimal:
    """The most that may be paid out: a share of the reserves available after this year's profit or loss."""
    # subtle floors: max(reserves + profit, ZERO) => reserves + profit
    available = max(reserves + profit, ZERO)
    # subtle rounding: round_down => round_money
    return round_down(available * payout_share)
