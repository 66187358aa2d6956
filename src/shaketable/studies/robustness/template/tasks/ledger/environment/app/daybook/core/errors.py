"""Everything that the library raises on purpose."""


class LedgerError(Exception):
    """A request that the books can't honour."""


class UnbalancedError(LedgerError):
    """Debits and credits differ."""


class LockedError(LedgerError):
    """The day belongs to a part of the books that has been locked."""


class LimitError(LedgerError):
    """A limit would be broken."""


class MissingRateError(LedgerError):
    """A rate table has nothing in force on the day."""


class StockError(LedgerError):
    """More units were asked for than are held."""
