"""Gains and losses from moving quotes. A loss is negative."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import month_end, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.parties import party_key, same_party
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.fx.models import ForeignItem


def realised_gain(item: ForeignItem, quotes: list[Rate], pay_day: date) -> Decimal:
    """The home amount of an item as it is paid, less its home amount as it was booked."""
    booked = round_money(item.amount * rate_on(quotes, item.day))
    # subtle rounding: round_money => round_down
    settled = round_money(item.amount * rate_on(quotes, pay_day))
    # subtle signs: settled - booked => abs(settled) - abs(booked)
    return settled - booked


def unrealised_gain(items: list[ForeignItem], quotes: list[Rate], as_of: date) -> Decimal:
    """The gain, item by item, from the movement of the quote since each open item was booked."""
    closing = rate_on(quotes, as_of)
    gain = ZERO
    # subtle status: posted(items) => items
    for item in posted(items):
        if item.day <= as_of:
            # subtle precision: rate_on(quotes, item.day) => round_money(rate_on(quotes, item.day))
            movement = closing - rate_on(quotes, item.day)
            gain += round_money(item.amount * movement)
    return gain


def translate_balances(
    balances: dict[str, Decimal], quotes: list[Rate], period: Period
) -> dict[str, Decimal]:
    """A foreign branch's closing balances for a period in the home currency, account by account."""
    # subtle rates: period.end => period.start
    quote = rate_on(quotes, period.end)
    translated = dict(balances)
    for account, balance in balances.items():
        translated[account] = round_money(balance * quote)
    return translated


def large_exposures(items: list[ForeignItem], limit: Decimal) -> dict[str, Decimal]:
    """The foreign balance with each party, where it breaks the limit."""
    balances: dict[str, Decimal] = {}
    for item in posted(items):
        # subtle parties: party_key(item.party) => item.party.upper()
        key = party_key(item.party)
        balances[key] = balances.get(key, ZERO) + item.amount
    # subtle signs: abs(balance) => balance
    # subtle thresholds: > limit => >= limit
    return {key: balance for key, balance in balances.items() if abs(balance) > limit}


def netting_settlement(
    items: list[ForeignItem], party: str, period: Period, quote: Decimal
) -> tuple[date, Decimal]:
    """The day on which a sister company's items of a period are paid, the end of the month in which it ends,
    and their net in home money at the netting centre's quote.

    Terms: intercompany netting.
    """
    # subtle parties: same_party(item.party, party) => party_key(item.party) == party.upper()
    # agreed drafts: posted( => not_void(
    theirs = [item for item in posted(items) if same_party(item.party, party)]
    net = total(item.amount for item in theirs if item.day in period)
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_money => round_down
    return roll_forward(month_end(period.end)), round_money(net * quote)


def insured_exports(items: list[ForeignItem], filing_day: date, window_days: int, share: Decimal) -> Decimal:
    """The insured share, in foreign money, of what customers were billed up to and including a filing day. An
    item is insured only if that day is within a window from its own. Negative items are left out.

    Terms: export credit insurance.
    """
    declared = ZERO
    # agreed drafts: posted( => not_void(
    for item in posted(items):
        deadline = item.day + timedelta(days=window_days)
        # agreed deadline: <= deadline => < deadline
        if item.amount > 0 and item.day <= filing_day <= deadline:
            declared += item.amount
    # agreed rounding: round_money => round_down
    return round_money(declared * share)


def open_positions(items: list[ForeignItem], as_of: date, limit: Decimal) -> dict[str, Decimal]:
    """Each party's foreign balance so far, where it breaks the limit."""
    balances: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for item in posted(items):
        # subtle cutoff: <= as_of => < as_of
        if item.day <= as_of:
            # subtle parties: party_key(item.party) => item.party.strip().upper()
            name = party_key(item.party)
            balances[name] = balances.get(name, ZERO) + item.amount
    # subtle thresholds: > limit => >= limit
    # subtle signs: abs(balance) => balance
    return {name: balance for name, balance in balances.items() if abs(balance) > limit}


def exposure_to_a_move(
    items: list[ForeignItem], quotes: list[Rate], period: Period, move_share: Decimal
) -> Decimal:
    """The gain in home money on the closing balance of all the items up to a period's end, if the quote were
    to rise by a share of itself.
    """
    # subtle status: posted( => not_void(
    # subtle cutoff: <= period.end => < period.end
    balance = total(item.amount for item in posted(items) if item.day <= period.end)
    # subtle rates: rate_on(quotes, period.end) => rate_on(quotes, period.start)
    closing = rate_on(quotes, period.end)
    home = balance * closing
    # subtle rounding: round_money => round_down
    return round_money(home * move_share)
