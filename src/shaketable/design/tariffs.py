"""Freeze each model's prices into the plan, with the output limit that its worst case needs."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.model import Model
from shaketable.design.endpoints import vendor_at
from shaketable.design.schema import ModelTable
from shaketable.pricing.catalogue import catalogue_listing
from shaketable.pricing.listing import Listing, UnknownPrice
from shaketable.pricing.openrouter import listings, pinned_listing
from shaketable.pricing.written import written_prices
from shaketable.support.threads import run_apart
from shaketable.support.userfile import Mistake

DEFAULT_OUTPUT_TOKENS = 16_000


@dataclass(frozen=True)
class Unpriced:
    model: Model
    table: ModelTable
    key: str  # where the file names it


def written_listing(entry: Unpriced, file: Path) -> Listing | None:
    """None where the prices are to be looked up."""
    table = entry.table
    inward, outward = table.input_usd_per_mtok, table.output_usd_per_mtok
    read, write = table.cache_read_usd_per_mtok, table.cache_write_usd_per_mtok
    if entry.model.provider and (inward, outward, read, write) == (None,) * 4:
        return None
    if inward is None or outward is None:
        missing = "input" if inward is None else "output"
        raise Mistake(file, f"{entry.key}.{missing}_usd_per_mtok", "is missing. Write 0 for a free model.")
    prices = written_prices(
        input=inward, output=outward, cache_read=read, cache_write=write, api=entry.model.api
    )
    if prices is None and vendor_at(entry.model.base_url):
        raise Mistake(file, entry.key, "is hosted, so leave out its prices of 0, and they will be looked up.")
    return Listing(prices)


def priced(entries: dict[str, Unpriced], file: Path) -> dict[str, Model]:
    found = run_apart(_listings(entries, file))
    return {name: _with_listing(entry.model, found[name]) for name, entry in entries.items()}


async def _listings(entries: dict[str, Unpriced], file: Path) -> dict[str, Listing]:
    found: dict[str, Listing] = {}
    unpinned: dict[str, dict[str, str]] = defaultdict(dict)  # one request to an address serves them all
    for name, entry in entries.items():
        model, base_url = entry.model, entry.model.base_url or ""
        try:
            if written := written_listing(entry, file):
                found[name] = written
            elif model.provider in ("anthropic", "openai"):
                found[name] = catalogue_listing(model.provider, model.id)
            elif model.pin:
                found[name] = await pinned_listing(base_url, model.id, model.pin)
            else:
                unpinned[base_url][name] = model.id
        except UnknownPrice as unknown:
            raise Mistake(file, entry.key, str(unknown)) from None
    for base_url, ids in unpinned.items():
        try:
            by_id = await listings(base_url, ids.values())
        except ShaketableError as error:
            raise Mistake(file, entries[next(iter(ids))].key, str(error)) from None
        found |= {name: by_id[model_id] for name, model_id in ids.items()}
    return found


def _with_listing(model: Model, listing: Listing) -> Model:
    if listing.prices is None:
        return model
    # Providers count the limit against the context, so it must leave room for the conversation.
    bounds = DEFAULT_OUTPUT_TOKENS, listing.max_output_tokens, (listing.context_tokens or 0) // 4
    limit = model.max_output_tokens or min(filter(None, bounds))
    return model.model_copy(update={"prices": listing.prices, "max_output_tokens": limit})
