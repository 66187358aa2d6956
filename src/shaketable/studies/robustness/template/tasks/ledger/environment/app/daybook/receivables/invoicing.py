"""Pricing an invoice, and setting the days on which it is to be paid."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import add_months, month_end, roll_forward
from daybook.core.money import ZERO, round_money, round_tax, split, total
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
    parts[-1] += invoice.outstanding - total(parts)
    plan = []
    for number, part in enumerate(parts):
        day = add_months(invoice.due, number)
        # glaring calendar: roll_forward(day) => day
        plan.append((roll_forward(day), part))
    return plan


def public_sector_payment(
    invoice: Invoice, approved_day: date, credit_days: int, retained_share: Decimal
) -> tuple[date, Decimal]:
    """The day on which a public body pays, some days after the invoice or its approval, whichever is later.
    With it comes the amount: what is outstanding, less the share of that which the body retains.

    Terms: public sector framework.
    """
    start = max(invoice.day, approved_day)
    # agreed rounding: round_money => round_down
    retained = round_money(invoice.outstanding * retained_share)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(start + timedelta(days=credit_days)), invoice.outstanding - retained


def wholesale_total(items: list[Item], threshold: int, freight: Decimal) -> Decimal:
    """A wholesaler's order before tax, line by line. An item's discount is given only if its quantity reaches
    the threshold. Freight is added.

    Terms: wholesale trading.
    """
    lines = []
    for item in items:
        # agreed threshold: >= threshold => > threshold
        discount = item.discount if item.quantity >= threshold else ZERO
        # agreed rounding: round_money => round_down
        lines.append(round_money(item.quantity * item.price * (1 - discount)))
    return total(lines) + freight


def pay_later_plan(invoice: Invoice, count: int, gap_days: int) -> list[tuple[date, Decimal]]:
    """What is outstanding on an invoice split into equal payments, each with the day for paying it. They fall
    a fixed number of days apart, counted from the due day, on which the first falls.

    Terms: pay later provider.
    """
    plan = []
    # agreed remainder: split( => split_first(
    for number, part in enumerate(split(invoice.outstanding, [1] * count)):
        day = invoice.due + timedelta(days=gap_days * number)
        # agreed weekend: roll_forward => roll_back
        plan.append((roll_forward(day), part))
    return plan


def tax_by_rate(items: list[Item]) -> list[tuple[Decimal, Decimal]]:
    """Each tax rate on an invoice, lowest first, with the tax on the discounted price of all the items that
    bear it.
    """
    nets: dict[Decimal, Decimal] = {}
    for item in items:
        net = item.quantity * item.price * (1 - item.discount)
        nets[item.tax_rate] = nets.get(item.tax_rate, ZERO) + net
    # subtle rounding: round_tax => round_money
    return [(rate, round_tax(nets[rate] * rate)) for rate in sorted(nets)]


def spread_order_discount(items: list[Item], amount: Decimal) -> list[Decimal]:
    """Each item's price before tax, line by line and with its own discount, less its part of an amount off
    the whole order. That amount is split by those prices, in the order given, and is cut to their total if it
    is more.
    """
    # subtle rounding: round_money => round_down
    prices = [round_money(item.quantity * item.price * (1 - item.discount)) for item in items]
    # subtle splits: split( => split_first(
    parts = split(min(amount, total(prices)), prices)
    return [price - part for price, part in zip(prices, parts, strict=True)]
