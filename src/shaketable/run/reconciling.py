"""Find out what lost calls cost, and keep the ledger and the record agreed."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from shaketable.budget.books import Basis, Books, Hold
from shaketable.budget.money import to_nano, to_usd
from shaketable.budget.purse import Purse
from shaketable.budget.statement import books_of
from shaketable.core.errors import ShaketableError
from shaketable.core.events import Reconciled, Reserved, Settled
from shaketable.pricing.openrouter import generation_cost_usd
from shaketable.record.log import Log
from shaketable.record.reading import Record

_LOOK_UPS_AT_ONCE = 8


async def reconcile_budget(name: str) -> None:
    with books_of(name) as books:
        lost = books.lost(name.strip())
    costs = await _ask_openrouter(lost)
    with books_of(name) as books:
        _settle(costs, "provider", books)


async def reconcile_run(purse: Purse, record: Record, log: Log) -> None:
    account = purse.account
    lost = await purse.consult(lambda books: books.lost(account.budget, account.run))
    attempts = {(hold.trial, hold.attempt) for hold in lost}
    events = (event for attempt in attempts for event in record.transcript(*attempt))
    recorded = {event.hold: event.usd for event in events if isinstance(event, Settled)}
    purse.enter(partial(_settle, {h.id: recorded[h.id] for h in lost if h.id in recorded}, "usage"))
    looked_up = await _ask_openrouter([h for h in lost if h.id not in recorded])
    purse.enter(partial(_settle, looked_up, "provider"))
    costs = recorded | looked_up
    for hold in lost:
        purse.check_bill(hold, costs.get(hold.id, 0))
    for call in await purse.consult(lambda books: books.reconciled(account.run_key)):
        if call.id not in record.reconciled and (held := _still_held(record, call)) is not None:
            event = Reconciled(
                trial=call.trial, attempt=call.attempt, hold=call.id, held_usd=held, usd=to_usd(call.amount)
            )
            log.append(event)
            record.reconciled[call.id] = event


def _still_held(record: Record, call: Hold) -> float | None:
    """What the record holds for the call, or None if it knows the cost."""
    held = 0.0
    for event in record.transcript(call.trial, call.attempt):
        if isinstance(event, Reserved | Settled) and event.hold == call.id:
            if isinstance(event, Settled):
                return None
            held = event.usd
    return held


def _settle(costs: dict[str, float], basis: Basis, books: Books) -> None:
    for hold, usd in costs.items():
        books.settle(hold, to_nano(usd), basis)


async def _ask_openrouter(lost: Sequence[Hold]) -> dict[str, float]:
    costs: dict[str, float] = {}
    holds = iter(lost)

    async def ask() -> None:
        with suppress(ShaketableError):  # it can't be reached, so the rest stay held
            for hold in holds:
                key = os.environ.get(hold.api_key_env or "", "").strip()
                if hold.generation and hold.base_url and key:
                    usd = await generation_cost_usd(hold.base_url, key, hold.generation)
                    costs.update({} if usd is None else {hold.id: usd})

    await asyncio.gather(*(ask() for _ in range(_LOOK_UPS_AT_ONCE)))
    return costs
