"""Customers, suppliers and staff, whose names are typed in by hand."""


def party_key(party: str) -> str:
    """The spelling under which a party is filed."""
    return " ".join(party.split()).upper()


def same_party(party: str, other_party: str) -> bool:
    """Whether two spellings name one party."""
    return party_key(party) == party_key(other_party)
