"""What the sales staff earn."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down, round_money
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
