"""What the lenders require."""

from decimal import Decimal

from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_down, split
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
    # subtle splits: split(amount, sizes) => [round_money(amount * size / total(sizes)) for size in sizes]
    parts = split(amount, sizes)
    return {loan.ref: part for loan, part in zip(ranking, parts, strict=True)}
