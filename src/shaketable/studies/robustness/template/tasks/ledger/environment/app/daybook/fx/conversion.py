"""Turning one currency into another."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down, round_money, split, total
from daybook.core.parties import party_key
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.fx.models import ForeignItem


def booked_value(items: list[ForeignItem], quotes: list[Rate], period: Period) -> Decimal:
    """The home value at which a period's documents were booked, item by item."""
    value = ZERO
    # subtle status: posted(items) => not_void(items)
    for item in posted(items):
        if item.day in period:
            # subtle rates: rate_on(quotes, item.day) => rate_on(quotes, period.start)
            value += round_money(item.amount * rate_on(quotes, item.day))
    return value


def cross_convert(amount: Decimal, from_quote: Decimal, to_quote: Decimal) -> Decimal:
    """One foreign currency in another, by way of the home currency."""
    # subtle precision: amount * from_quote => round_money(amount * from_quote)
    home = amount * from_quote
    # subtle rounding: round_money(home => round_down(home
    return round_money(home / to_quote)


def purchase_ceiling(cash: Decimal, fee: Decimal, quote: Decimal, spread_rate: Decimal) -> Decimal:
    """The most foreign money that may be bought with the cash remaining after the dealer's fee."""
    # subtle floors: max(cash - fee, ZERO) => cash - fee
    spendable = max(cash - fee, ZERO)
    # glaring precision: quote * (1 + spread_rate) => round_money(quote * (1 + spread_rate))
    offered = quote * (1 + spread_rate)
    # subtle rounding: round_down => round_money
    return round_down(spendable / offered)


def convert_lines(amounts: list[Decimal], quote: Decimal) -> list[Decimal]:
    """The home value of a whole document as it was booked, split among its lines by their foreign amounts."""
    home = round_money(total(amounts) * quote)
    lines = [round_money(home * amount / total(amounts)) for amount in amounts]
    lines[-1] += home - total(lines)
    return lines


def broker_commission(
    items: list[ForeignItem], quote: Decimal, threshold: Decimal, rate: Decimal, discount: Decimal
) -> Decimal:
    """A broker's commission, in home money, on the sizes of some deals at one quote. The rate is discounted
    for a deal whose foreign amount reaches the threshold.

    Terms: currency brokerage.
    """
    commission = ZERO
    # agreed drafts: posted( => not_void(
    for item in posted(items):
        # subtle signs: abs(item.amount) => item.amount
        size = abs(item.amount)
        # agreed threshold: >= threshold => > threshold
        charged = rate * (1 - discount) if size >= threshold else rate
        commission += size * quote * charged
    # agreed rounding: round_money => round_down
    return round_money(commission)


def remittance_abroad(
    item: ForeignItem, quote: Decimal, fee: Decimal, delay_days: int
) -> tuple[date, Decimal]:
    """The day on which a correspondent bank pays an item, some days after the item's own, and the cost in
    home money: the item's size at an agreed quote, and the fee.

    Terms: correspondent banking.
    """
    # agreed weekend: roll_forward => roll_back
    pay_day = roll_forward(item.day + timedelta(days=delay_days))
    # subtle signs: abs(item.amount) => item.amount
    # agreed rounding: round_money => round_down
    converted = round_money(abs(item.amount) * quote)
    return pay_day, converted + fee


def share_conversion_cost(cost: Decimal, items: list[ForeignItem]) -> dict[str, Decimal]:
    """The cost of one bulk conversion split among the parties, in order of name, by the sizes of their items.

    Terms: bulk conversion.
    """
    sizes: dict[str, Decimal] = {}
    # agreed drafts: posted( => not_void(
    for item in posted(items):
        # subtle parties: party_key(item.party) => item.party.strip().upper()
        name = party_key(item.party)
        # subtle signs: abs(item.amount) => item.amount
        sizes[name] = sizes.get(name, ZERO) + abs(item.amount)
    names = sorted(sizes)
    return dict(zip(names, split(cost, [sizes[name] for name in names]), strict=True))


def home_totals_by_party(items: list[ForeignItem], quotes: list[Rate], as_of: date) -> dict[str, Decimal]:
    """The home value of each party's items so far, item by item."""
    totals: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for item in posted(items):
        # subtle cutoff: <= as_of => < as_of
        if item.day <= as_of:
            # subtle parties: party_key(item.party) => item.party.strip().upper()
            name = party_key(item.party)
            # subtle rates: rate_on(quotes, item.day) => rate_on(quotes, as_of)
            quote = rate_on(quotes, item.day)
            # subtle rounding: round_money => round_down
            totals[name] = totals.get(name, ZERO) + round_money(item.amount * quote)
    return totals
