"""Open a run's account, and let blocks start only when their caps fit."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace

from shaketable.budget.admission import Account
from shaketable.budget.books import Hold, open_books
from shaketable.budget.database import open_database
from shaketable.budget.money import to_nano
from shaketable.budget.owners import alive
from shaketable.budget.purse import Purse, open_purse
from shaketable.core.plan import Plan
from shaketable.record.layout import RunFolder
from shaketable.run.quote import Quote
from shaketable.run.resuming import Job


@asynccontextmanager
async def open_account(quote: Quote, run: str, plan: Plan, folder: RunFolder) -> AsyncIterator[Purse]:
    name = quote.budget.name
    with open_database() as database, alive(database.locks) as owner:
        with open_books(database) as books:
            if books.limit(name) is None:
                books.set_limit(name, to_nano(quote.limit_usd))
            key = books.open_run(name, run, plan.name, str(folder.path).encode(errors="replace").decode())
        account = Account(name, run, key, owner, to_nano(quote.limit_usd), quote.run_limit)
        async with open_purse(database, account) as purse:
            yield purse


class Turnstile:
    """Hands out jobs in order. Where trials have caps, it first sets aside those of a whole block."""

    def __init__(self, blocks: Iterator[list[Job]], plan: Plan, purse: Purse | None) -> None:
        self._blocks = blocks
        self._plan = plan
        self._purse = purse
        self._admitted: Iterator[Job] = iter(())
        self._again: deque[Job] = deque()
        self._turn = asyncio.Lock()

    async def next(self) -> Job | None:
        """Raises `Ended` once, if a block can't fit."""
        async with self._turn:
            if job := next(self._admitted, None):
                return job
            block = [self._again.popleft()] if self._again else next(self._blocks, [])
            jobs = [replace(job, earmark=self._earmark(job)) for job in block]
            if self._purse and (earmarks := [job.earmark for job in jobs if job.earmark]):
                later, self._blocks = self._blocks, iter(())
                await self._purse.reserve(earmarks)
                self._blocks = later
            self._admitted = iter(jobs)
            return next(self._admitted, None)

    def again(self, job: Job) -> None:
        """Behind the jobs that have their caps, which it could otherwise wait on for ever."""
        self._again.append(Job(job.trial, job.attempt + 1, None, workers_lost=job.workers_lost + 1))

    def _earmark(self, job: Job) -> Hold | None:
        cap = None if job.only_grading else self._plan.cap_usd(job.trial.condition)
        return Hold(to_nano(cap), job.trial.id, job.attempt, is_earmark=True) if cap else None
