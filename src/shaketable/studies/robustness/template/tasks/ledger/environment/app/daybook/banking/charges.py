"""What the bank charges, and the interest that it pays."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.banking.models import Transaction
from daybook.core.dates import DAYS_IN_YEAR, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period
from daybook.core.rates import Band, Rate, rate_on, slices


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


def acquirer_settlement(
    takings: list[Transaction], day: date, rate: Decimal, delay_days: int
) -> tuple[date, Decimal]:
    """The day on which the card acquirer pays out, some days after a cut-off day, and the amount. That is all
    that came in up to and including the cut-off day, less a commission on it.

    Terms: card acquiring.
    """
    # subtle cutoff: <= day => < day
    # agreed drafts: posted( => not_void(
    batch = [taking for taking in posted(takings) if taking.day <= day]
    gross = total(taking.amount for taking in batch if taking.amount > 0)
    # agreed rounding: round_money => round_down
    commission = round_money(gross * rate)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(day + timedelta(days=delay_days)), gross - commission


def cash_handling_charge(
    transactions: list[Transaction], threshold: Decimal, rate: Decimal, fee: Decimal
) -> Decimal:
    """The charge for counting cash, in or out. A transaction that reaches the threshold is charged a rate on
    its size, line by line, and any other is charged the flat fee.

    Terms: cash handling.
    """
    charges = []
    # agreed drafts: posted( => not_void(
    for transaction in posted(transactions):
        # subtle signs: abs(transaction.amount) => transaction.amount
        size = abs(transaction.amount)
        # agreed threshold: >= threshold => > threshold
        # agreed rounding: round_money => round_down
        charges.append(round_money(size * rate) if size >= threshold else fee)
    return total(charges)


def guarantee_commission(
    amount: Decimal, term: Period, annual_rate: Decimal, minimum_fee: Decimal
) -> tuple[date, Decimal]:
    """The day for paying the bank for a guarantee, which is the last of its term, and the commission. That is
    a yearly rate for the length of the term, but no less than the minimum fee.

    Terms: bank guarantees.
    """
    yearly = amount * annual_rate
    commission = round_money(yearly * term.days / DAYS_IN_YEAR)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(term.end), max(commission, minimum_fee)


def tiered_credit_interest(amount: Decimal, bands: list[Band], period: Period) -> Decimal:
    """The interest for a period on a steady balance, where each band's slice of it earns that band's yearly
    rate.
    """
    yearly = total(part * rate for part, rate in slices(amount, bands))
    # subtle rounding: round_money => round_down
    return round_money(yearly * period.days / DAYS_IN_YEAR)


def transaction_charges(
    transactions: list[Transaction], period: Period, free_count: int, fee: Decimal
) -> Decimal:
    """The bank's fee on each of a period's transactions in excess of a number that are free."""
    # subtle cutoff: <= period.end => < period.end
    made = [each for each in posted(transactions) if period.start <= each.day <= period.end]
    # subtle floors: max(len(made) - free_count, 0) => len(made) - free_count
    excess = max(len(made) - free_count, 0)
    return fee * excess
