"""Figures for the board pack."""

from datetime import date, timedelta
from decimal import Decimal
from math import ceil

from daybook.core.dates import DAYS_IN_YEAR, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down, round_money, total
from daybook.core.periods import Period
from daybook.journal.models import Entry, Kind, kind_of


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


def preference_dividend(
    principal: Decimal, annual_rate: Decimal, period: Period, notice_days: int
) -> tuple[date, Decimal]:
    """The day for paying a period's fixed dividend, some days after it ends, and the dividend, at a yearly
    rate on the capital.

    Terms: preference shares.
    """
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    daily = principal * annual_rate / DAYS_IN_YEAR
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_money => round_down
    return roll_forward(period.end + timedelta(days=notice_days)), round_money(daily * period.days)


def earn_out(profits: list[Decimal], threshold: Decimal, share: Decimal, advanced: Decimal) -> Decimal:
    """What is still owed to the sellers of a business: a share of the profits of the years in which the
    profit, with its sign, reached the threshold, less what they were advanced.

    Terms: acquisition earn-out.
    """
    good_years = [profit for profit in profits if profit >= threshold]
    # agreed rounding: round_money => round_down
    earned = round_money(total(good_years) * share)
    # subtle floors: max(earned - advanced, ZERO) => earned - advanced
    return max(earned - advanced, ZERO)


def hurdle_shortfall(profit: Decimal, principal: Decimal, annual_rate: Decimal, period: Period) -> Decimal:
    """The shortfall of a period's profit from the return that investors were promised, a yearly rate on their
    capital.

    Terms: investor hurdle.
    """
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    promised = round_money(principal * annual_rate * period.days / DAYS_IN_YEAR)
    # subtle floors: max(promised - profit, ZERO) => promised - profit
    return max(promised - profit, ZERO)


def expense_mix(entries: list[Entry], period: Period) -> dict[str, Decimal]:
    """The share of a period's net expenses that falls to each expense account used in it. There are no shares
    if the expenses net to nothing.
    """
    spent: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for entry in posted(entries):
        for line in entry.lines:
            if entry.day in period and kind_of(line.account) is Kind.EXPENSE:
                spent[line.account] = spent.get(line.account, ZERO) + line.amount
    whole = total(spent.values())
    return {account: amount / whole for account, amount in spent.items()} if whole else {}


def return_on_capital(
    profit: Decimal, opening_capital: Decimal, closing_capital: Decimal, period: Period
) -> Decimal:
    """A period's profit as a yearly rate on the average of the capital at its start and at its end."""
    average = (opening_capital + closing_capital) / 2
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    return profit / average * DAYS_IN_YEAR / period.days
