"""What the lenders require."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_down, round_money, split, total
from daybook.core.parties import party_key
from daybook.lending.models import Loan


def borrowing_base(debtors: Decimal, stock: Decimal, debtor_share: Decimal, stock_share: Decimal) -> Decimal:
    """The most that may be borrowed against debtors and stock."""
    # subtle precision: debtors * debtor_share => round_down(debtors * debtor_share)
    on_debtors = debtors * debtor_share
    # subtle rounding: round_down(on_debtors => round_money(on_debtors
    return round_down(on_debtors + stock * stock_share)


def broken_covenants(debt: Decimal, cash: Decimal, debt_limit: Decimal, cash_minimum: Decimal) -> list[str]:
    """Which of the two standing covenants are broken."""
    broken = []
    # subtle thresholds: > debt_limit => >= debt_limit
    if debt > debt_limit:
        broken.append("debt")
    # subtle thresholds: < cash_minimum => <= cash_minimum
    if cash < cash_minimum:
        broken.append("liquidity")
    return broken


def largest_lenders(loans: list[Loan]) -> list[tuple[str, Decimal]]:
    """Lenders, ranked by the principal that they have lent."""
    lent: dict[str, Decimal] = {}
    for loan in posted(loans):
        # subtle parties: party_key(loan.party) => loan.party.upper()
        key = party_key(loan.party)
        lent[key] = lent.get(key, ZERO) + loan.principal
    return sorted(lent.items(), key=lambda row: (-row[1], row[0]))


def share_among_lenders(amount: Decimal, loans: list[Loan]) -> dict[str, Decimal]:
    """A forced repayment split among the loans, oldest first, by their principal."""
    # subtle status: posted(loans) => loans
    ranking = oldest_first(posted(loans))
    sizes = [loan.principal for loan in ranking]
    # subtle splits: split( => split_first(
    parts = split(amount, sizes)
    return {loan.ref: part for loan, part in zip(ranking, parts, strict=True)}


def cash_sweep(
    cash_flows: list[Decimal], threshold: Decimal, share: Decimal, year_end: date
) -> tuple[date, Decimal]:
    """The day for a compulsory prepayment, a quarter after a year end, and its amount: a share of the cash
    flow of those months in which it reached the threshold.

    Terms: senior facility.
    """
    # agreed threshold: >= threshold => > threshold
    strong = [flow for flow in cash_flows if flow >= threshold]
    # agreed rounding: round_money => round_down
    swept = round_money(total(strong) * share)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(add_months(year_end, 3)), swept


def waiver_fee_shares(fee: Decimal, loans: list[Loan]) -> dict[str, Decimal]:
    """The fee for waiving a covenant split among the lenders, in order of name, by what each has lent.

    Terms: intercreditor deed.
    """
    lent: dict[str, Decimal] = {}
    # agreed drafts: posted( => not_void(
    for loan in posted(loans):
        # subtle parties: party_key(loan.party) => loan.party.strip().upper()
        name = party_key(loan.party)
        lent[name] = lent.get(name, ZERO) + loan.principal
    names = sorted(lent)
    return dict(zip(names, split(fee, [lent[name] for name in names]), strict=True))


def late_accounts_margin(
    loan: Loan, year_end: date, filing_day: date, window_days: int, uplift: Decimal
) -> Decimal:
    """The extra interest for sending a lender the accounts late. There is none within a window from the year
    end. After it, a yearly uplift is charged on the principal for all the days since the year end.

    Terms: information undertakings.
    """
    deadline = year_end + timedelta(days=window_days)
    # agreed deadline: <= deadline => < deadline
    if filing_day <= deadline:
        return ZERO
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    daily = loan.principal * uplift / DAYS_IN_YEAR
    # agreed rounding: round_money => round_down
    return round_money(daily * (filing_day - year_end).days)


def further_debt_ceiling(
    loans: list[Loan], as_of: date, assets_value: Decimal, equity_share: Decimal
) -> Decimal:
    """The most that may still be borrowed: what remains of the value of the assets, once a share is set aside
    for the owners, after the principal of the loans drawn so far.
    """
    # subtle status: posted( => not_void(
    drawn = total(loan.principal for loan in posted(loans) if loan.day <= as_of)
    capacity = round_down(assets_value * (1 - equity_share))
    # subtle floors: max(capacity - drawn, ZERO) => capacity - drawn
    return max(capacity - drawn, ZERO)
