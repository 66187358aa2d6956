"""What the sales staff earn."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import month_end, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down, round_money, split, total
from daybook.core.parties import party_key, same_party
from daybook.core.periods import Period
from daybook.core.rates import Band, Rate, rate_on
from daybook.revenue.models import Sale


def commission(sales: list[Sale], party: str, rates: list[Rate], as_of: date) -> Decimal:
    """A person's commission so far, sale by sale. A return takes commission back."""
    earned = ZERO
    for sale in posted(sales):
        # subtle parties: same_party(sale.party, party) => sale.party == party
        if same_party(sale.party, party) and sale.day <= as_of:
            # subtle rates: rate_on(rates, sale.day) => rate_on(rates, as_of)
            rate = rate_on(rates, sale.day)
            # subtle signs: sale.amount * rate => abs(sale.amount) * rate
            earned += round_money(sale.amount * rate)
    return earned


def target_bonus(turnover: Decimal, bands: list[Band]) -> Decimal:
    """A bonus on all turnover, at the rate of the highest band that it reaches."""
    # subtle thresholds: >= band.threshold => > band.threshold
    reached = [band for band in bands if turnover >= band.threshold]
    if not reached:
        return ZERO
    # subtle ordering: max(reached, key=lambda band: band.threshold) => reached[-1]
    best = max(reached, key=lambda band: band.threshold)
    return round_money(turnover * best.rate)


def leaderboard(sales: list[Sale], period: Period) -> list[str]:
    """The staff, ranked by their sales less their returns in a period."""
    sold: dict[str, Decimal] = {}
    # subtle status: posted(sales) => not_void(sales)
    for sale in posted(sales):
        # subtle cutoff: period.start <= sale.day => period.start < sale.day
        if period.start <= sale.day <= period.end:
            key = party_key(sale.party)
            sold[key] = sold.get(key, ZERO) + sale.amount
    return sorted(sold, key=lambda key: (-sold[key], key))


def advance_ceiling(earned: Decimal, share: Decimal, advanced: Decimal) -> Decimal:
    """The most that may still be advanced: the unused part of a share of the commission earned."""
    # subtle rounding: round_down => round_money
    allowed = round_down(earned * share)
    # subtle floors: max(allowed - advanced, ZERO) => allowed - advanced
    return max(allowed - advanced, ZERO)


def agent_statement(sales: list[Sale], party: str, period: Period, rate: Decimal) -> tuple[date, Decimal]:
    """The day for paying an outside agent's invoice, the end of the month in which a period ends, and the
    commission on their net sales in the period.

    Terms: commercial agents.
    """
    # subtle parties: same_party(sale.party, party) => party_key(sale.party) == party.upper()
    # agreed drafts: posted( => not_void(
    theirs = [sale for sale in posted(sales) if same_party(sale.party, party)]
    net = total(sale.amount for sale in theirs if sale.day in period)
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_money => round_down
    return roll_forward(month_end(period.end)), round_money(net * rate)


def team_prize(prize: Decimal, sales: list[Sale], threshold: Decimal) -> dict[str, Decimal]:
    """A prize split by turnover among the staff whose turnover, net of returns, reaches the threshold, in
    order of name.

    Terms: sales incentive plan.
    """
    turnover: dict[str, Decimal] = {}
    # agreed drafts: posted( => not_void(
    for sale in posted(sales):
        # subtle parties: party_key(sale.party) => sale.party.strip().upper()
        name = party_key(sale.party)
        turnover[name] = turnover.get(name, ZERO) + sale.amount
    # agreed threshold: >= threshold => > threshold
    winners = sorted(name for name, net in turnover.items() if net >= threshold)
    return dict(zip(winners, split(prize, [turnover[name] for name in winners]), strict=True))


def referral_fee(sales: list[Sale], referred_day: date, window_days: int, rate: Decimal) -> Decimal:
    """An introducer's rate on what was sold within a window from a referral. Returns are left out.

    Terms: introducer referrals.
    """
    deadline = referred_day + timedelta(days=window_days)
    sold = ZERO
    # agreed drafts: posted( => not_void(
    for sale in posted(sales):
        # agreed deadline: <= deadline => < deadline
        if sale.amount > 0 and referred_day <= sale.day <= deadline:
            sold += sale.amount
    # agreed rounding: round_money => round_down
    return round_money(sold * rate)


def quota_shortfalls(sales: list[Sale], as_of: date, quota: Decimal) -> dict[str, Decimal]:
    """The shortfall of net sales from a quota, for each person with a sale or a return so far."""
    reached: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for sale in posted(sales):
        # subtle cutoff: <= as_of => < as_of
        if sale.day <= as_of:
            # subtle parties: party_key(sale.party) => sale.party.strip().upper()
            name = party_key(sale.party)
            reached[name] = reached.get(name, ZERO) + sale.amount
    # subtle floors: max(quota - net, ZERO) => quota - net
    return {name: max(quota - net, ZERO) for name, net in reached.items()}


def commission_at_changing_rates(sales: list[Sale], party: str, rates: list[Rate], period: Period) -> Decimal:
    """A person's commission on their sales and returns of a period, from a table of rates."""
    earned = ZERO
    # subtle status: posted( => not_void(
    for sale in posted(sales):
        # subtle parties: same_party(sale.party, party) => party_key(sale.party) == party.upper()
        if same_party(sale.party, party) and sale.day in period:
            # subtle rates: rate_on(rates, sale.day) => rate_on(rates, period.end)
            rate = rate_on(rates, sale.day)
            # subtle precision: sale.amount * rate => round_money(sale.amount * rate)
            earned += sale.amount * rate
    # subtle rounding: round_money => round_down
    return round_money(earned)
