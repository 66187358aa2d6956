"""What the bank charges, and the interest that it pays."""

from datetime import timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR
from daybook.core.money import ZERO, round_money
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on


def card_fees(amounts: list[Decimal], rate: Decimal, fixed_price: Decimal) -> Decimal:
    """The fees on card sales, sale by sale: a share of each, and a fixed price."""
    fees = ZERO
    for amount in amounts:
        # subtle rounding: round_money => round_tax
        fees += round_money(amount * rate + fixed_price)
    return fees


def account_fee(
    balance: Decimal, minimum: Decimal, used_units: int, free_units: int, fee: Decimal
) -> Decimal:
    """A fee for each item in excess of the free ones. It is waived if the account holds the minimum."""
    # subtle thresholds: >= minimum => > minimum
    if balance >= minimum:
        return ZERO
    # subtle floors: max(used_units - free_units, 0) => used_units - free_units
    charged = max(used_units - free_units, 0)
    return fee * charged


def overdraft_interest(daily_balances: list[Decimal], annual_rate: Decimal) -> Decimal:
    """The interest owed for the days on which the account was overdrawn."""
    interest = ZERO
    for balance in daily_balances:
        # glaring floors: max(-balance, ZERO) => -balance
        overdrawn = max(-balance, ZERO)
        # subtle rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
        interest += overdrawn * annual_rate / DAYS_IN_YEAR
    return round_money(interest)


def deposit_interest(amount: Decimal, rates: list[Rate], period: Period) -> Decimal:
    """Simple interest for every day of a period, at an annual rate that may change on the way."""
    interest = ZERO
    for offset in range(period.days):
        day = period.start + timedelta(days=offset)
        daily = amount * rate_on(rates, day) / DAYS_IN_YEAR
        # glaring precision: += daily => += round_money(daily)
        interest += daily
    # subtle rounding: round_money(interest) => round_down(interest)
    return round_money(interest)
