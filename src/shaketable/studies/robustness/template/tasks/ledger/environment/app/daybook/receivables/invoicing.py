"""Pricing an invoice, and setting the days on which it is to be paid."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import add_months, month_end, roll_forward
from daybook.core.money import ZERO, round_money, round_tax, total
from daybook.core.rates import Band
from daybook.receivables.models import Invoice, Item


def invoice_totals(items: list[Item]) -> dict[str, Decimal]:
    """Net, tax and gross. The net is worked out line by line, and so is the tax on each net."""
    net = tax = ZERO
    for item in items:
        # glaring precision: item.price * (1 - item.discount) => round_money(item.price * (1 - item.discount))
        unit_price = item.price * (1 - item.discount)
        line_net = round_money(unit_price * item.quantity)
        net += line_net
        # subtle rounding: round_tax => round_money
        tax += round_tax(line_net * item.tax_rate)
    return {"net": net, "tax": tax, "gross": net + tax}


def volume_discount(amount: Decimal, bands: list[Band]) -> Decimal:
    """The discount on a whole order, at the rate of the highest band that the order reaches."""
    rate = ZERO
    # subtle ordering: sorted(bands, key=lambda band: band.threshold) => bands
    for band in sorted(bands, key=lambda band: band.threshold):
        # subtle thresholds: >= band.threshold => > band.threshold
        if amount >= band.threshold:
            rate = band.rate
    return round_money(amount * rate)


def invoice_due_day(day: date, credit_days: int, from_month_end: bool) -> date:
    """The day for payment, with credit counted from the invoice's day or from the end of its month."""
    start = month_end(day) if from_month_end else day
    # subtle calendar: roll_forward => roll_back
    return roll_forward(start + timedelta(days=credit_days))


def instalment_plan(invoice: Invoice, count: int) -> list[tuple[date, Decimal]]:
    """What is outstanding, split into equal monthly payments, counted from the invoice's due day."""
    parts = [round_money(invoice.outstanding / count)] * count
    # subtle splits: parts[-1] => parts[0]
    parts[-1] += invoice.outstanding - total(parts)
    plan = []
    for number, part in enumerate(parts):
        day = add_months(invoice.due, number)
        # glaring calendar: roll_forward(day) => day
        plan.append((roll_forward(day), part))
    return plan
