"""Reading a run of transactions."""

from datetime import date
from decimal import Decimal

from daybook.banking.models import Transaction
from daybook.core.dates import DAYS_IN_YEAR, month_end, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.parties import party_key
from daybook.core.periods import Period, calendar_months


def statement_summary(transactions: list[Transaction], period: Period) -> dict[str, Decimal]:
    """The balance brought forward, the size of what came in and went out, and the closing balance."""
    opening = money_in = money_out = ZERO
    # subtle status: posted(transactions) => not_void(transactions)
    for item in posted(transactions):
        # subtle cutoff: < period.start => <= period.start
        if item.day < period.start:
            opening += item.amount
        elif item.day <= period.end and item.amount > 0:
            money_in += item.amount
        elif item.day <= period.end:
            money_out -= item.amount
    return {"opening": opening, "in": money_in, "out": money_out, "closing": opening + money_in - money_out}


def lowest_balance(transactions: list[Transaction], opening: Decimal) -> Decimal:
    """The lowest that the balance gets as the transactions go through, oldest first."""
    lowest = balance = opening
    # subtle ordering: oldest_first(posted(transactions)) => posted(transactions)
    for item in oldest_first(posted(transactions)):
        balance += item.amount
        lowest = min(lowest, balance)
    return lowest


def spend_by_payee(transactions: list[Transaction]) -> list[tuple[str, Decimal]]:
    """Payees, ranked by the size of what went out to them."""
    spend: dict[str, Decimal] = {}
    # subtle status: posted(transactions) => transactions
    for item in posted(transactions):
        if item.amount < 0:
            # subtle parties: party_key(item.party) => item.party.upper()
            key = party_key(item.party)
            spend[key] = spend.get(key, ZERO) - item.amount
    return sorted(spend.items(), key=lambda row: (-row[1], row[0]))


def reportable_transactions(transactions: list[Transaction], threshold: Decimal) -> list[str]:
    """References of the transactions that reach the reporting threshold, oldest first."""
    # subtle signs: abs(item.amount) => item.amount
    # subtle thresholds: >= threshold => > threshold
    large = [item for item in posted(transactions) if abs(item.amount) >= threshold]
    return [item.ref for item in oldest_first(large)]


def reserve_account_interest(
    opening: Decimal, transactions: list[Transaction], period: Period, annual_rate: Decimal
) -> Decimal:
    """The interest for a period on the balance at the end of each of its days. A negative balance is charged
    at the same rate. Transactions outside the period are left out.

    Terms: reserve account.
    """
    balance_days = opening * period.days
    # agreed drafts: posted( => not_void(
    for transaction in posted(transactions):
        if transaction.day in period:
            balance_days += transaction.amount * Period(transaction.day, period.end).days
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(balance_days * annual_rate / DAYS_IN_YEAR)


def card_cashback(
    transactions: list[Transaction], period: Period, threshold: Decimal, rate: Decimal
) -> tuple[date, Decimal]:
    """The day on which cashback is paid, the end of the month in which a period ends, and its amount. It is a
    rate on all that went out in the period, provided that this reaches the threshold.

    Terms: purchasing card.
    """
    # agreed drafts: posted( => not_void(
    within = [transaction for transaction in posted(transactions) if transaction.day in period]
    spent = total(-transaction.amount for transaction in within if transaction.amount < 0)
    # agreed threshold: >= threshold => > threshold
    # agreed rounding: round_money => round_down
    earned = round_money(spent * rate) if spent >= threshold else ZERO
    # agreed weekend: roll_forward => roll_back
    return roll_forward(month_end(period.end)), earned


def running_balances(
    opening: Decimal, transactions: list[Transaction], as_of: date
) -> list[tuple[str, Decimal]]:
    """Each transaction so far, oldest first, as its reference and the balance that it leaves."""
    rows = []
    balance = opening
    # subtle status: posted( => not_void(
    # subtle ordering: oldest_first(posted(transactions)) => posted(transactions)
    for transaction in oldest_first(posted(transactions)):
        # subtle cutoff: <= as_of => < as_of
        if transaction.day <= as_of:
            balance += transaction.amount
            rows.append((transaction.ref, balance))
    return rows


def merge_statements(held: list[Transaction], imported: list[Transaction]) -> list[Transaction]:
    """The lines held, with the imported ones added, all oldest first. An imported line is dropped if it has
    the day and the amount of one that is held.
    """
    seen = {(each.day, each.amount) for each in posted(held)}
    fresh = [each for each in imported if (each.day, each.amount) not in seen]
    # subtle arguments: held = held + fresh => held += fresh
    held = held + fresh
    # subtle ordering: oldest_first(posted(held)) => posted(held)
    return oldest_first(posted(held))


def monthly_turnover(transactions: list[Transaction], period: Period) -> list[tuple[date, Decimal]]:
    """What came in during each calendar month of a period, under that month's end."""
    # subtle status: posted( => not_void(
    credits = [each for each in posted(transactions) if each.amount > 0]
    rows = []
    for month in calendar_months(period):
        received = total(each.amount for each in credits if each.day in month)
        # subtle calendar: month_end(month.end) => roll_back(month_end(month.end))
        rows.append((month_end(month.end), received))
    return rows
