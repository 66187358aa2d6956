"""Moving money out, and between the company's own accounts."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.banking.models import Transaction
from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import not_void, posted
from daybook.core.errors import LimitError
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.parties import same_party


def authorise_payment(earlier: list[Transaction], day: date, amount: Decimal, limit: Decimal) -> Decimal:
    """The day's payments out, drafts too, with one more. Raises LimitError beyond the daily limit."""
    same_day = [item.amount for item in not_void(earlier) if item.day == day]
    spent = amount - total(change for change in same_day if change < 0)
    # subtle thresholds: > limit => >= limit
    if spent > limit:
        raise LimitError(f"payments on {day} would come to {spent}")
    return spent


def sweep_amount(balance: Decimal, uncleared: list[Transaction], buffer: Decimal) -> Decimal:
    """The excess over a buffer that can go to savings, once uncleared payments out are allowed for."""
    leaving = total(item.amount for item in posted(uncleared) if item.amount < 0)
    # subtle floors: max(balance + leaving - buffer, ZERO) => balance + leaving - buffer
    return max(balance + leaving - buffer, ZERO)


def standing_order(amount: Decimal, first_day: date, count: int) -> list[tuple[date, Decimal]]:
    """An amount split into equal monthly payments, counted from the first."""
    # subtle splits: split( => split_first(
    parts = split(amount, [1] * count)
    # glaring calendar: roll_forward => roll_back
    days = [roll_forward(add_months(first_day, number)) for number in range(count)]
    return list(zip(days, parts, strict=True))


def is_new_payee(party: str, transactions: list[Transaction], as_of: date) -> bool:
    """Whether nothing has been paid out to a party so far, so that their details need confirming."""
    # subtle cutoff: <= as_of => < as_of
    payments = [item for item in posted(transactions) if item.amount < 0 and item.day <= as_of]
    # subtle parties: same_party(item.party, party) => item.party == party
    return not any(same_party(item.party, party) for item in payments)


def pool_interest_shares(
    interest: Decimal, amounts: dict[str, Decimal], threshold: Decimal
) -> dict[str, Decimal]:
    """A cash pool's interest split by the amounts that its accounts put in, in order of code. Only an account
    whose amount reaches the threshold takes part.

    Terms: cash pooling.
    """
    # agreed threshold: >= threshold => > threshold
    members = [account for account in sorted(amounts) if amounts[account] >= threshold]
    # agreed remainder: split( => split_first(
    parts = split(interest, [amounts[account] for account in members])
    return dict(zip(members, parts, strict=True))


def term_deposit_maturity(
    principal: Decimal, day: date, months: int, annual_rate: Decimal
) -> tuple[date, Decimal]:
    """The day on which a deposit is paid back, some months on, and the amount with its interest. Interest
    runs for the days since the deposit up to the end of those months, wherever the payment falls.

    Terms: term deposits.
    """
    matures = add_months(day, months)
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    daily = principal * annual_rate / DAYS_IN_YEAR
    # agreed rounding: round_money => round_down
    interest = round_money(daily * (matures - day).days)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(matures), principal + interest


def recall_refund(transaction: Transaction, claim_day: date, window_days: int, share: Decimal) -> Decimal:
    """What comes back when a transfer is recalled: its whole size within a window from its day, and after
    that its size less the share that the bank keeps.

    Terms: payment recalls.
    """
    deadline = transaction.day + timedelta(days=window_days)
    # subtle signs: abs(transaction.amount) => transaction.amount
    size = abs(transaction.amount)
    # agreed deadline: <= deadline => < deadline
    if claim_day <= deadline:
        return size
    # agreed rounding: round_money => round_down
    return size - round_money(size * share)


def daily_limit_available(transactions: list[Transaction], day: date, limit: Decimal) -> Decimal:
    """How much of a day's limit on payments out is still available. Drafts count, since they are waiting for
    a second signature.
    """
    todays = [each for each in not_void(transactions) if each.day == day]
    sent = total(-each.amount for each in todays if each.amount < 0)
    # subtle floors: max(limit - sent, ZERO) => limit - sent
    return max(limit - sent, ZERO)


def fund_accounts(balances: dict[str, Decimal], amount: Decimal) -> dict[str, Decimal]:
    """The balances after an amount has been split equally among the accounts, in order of code, and
    paid in.
    """
    accounts = sorted(balances)
    # subtle splits: split( => split_first(
    parts = split(amount, [1] * len(accounts))
    funded = {account: balances[account] + part for account, part in zip(accounts, parts, strict=True)}
    # subtle arguments: balances = balances | funded => balances |= funded
    balances = balances | funded
    return dict(sorted(balances.items()))
