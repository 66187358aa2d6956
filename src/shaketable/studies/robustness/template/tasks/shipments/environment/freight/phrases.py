"""What people write at the service desk. In a request, {it} is its subject and {new} what is asked for."""

# By topic: the end of a subject line, then the ways to ask.
REQUESTS = {
    "customer": (
        "who holds it",
        "Sales would like {it} put in the name of {new}, who expect to ship on it from next month.",
        "{new} have written to say that they are taking over {it}. Can the records follow?",
        "Invoices for {it} keep coming back. We think that the holder should be {new}.",
        "After the reshuffle of the customer book, {it} ought to go to {new}. Please see to it.",
    ),
    "packer": (
        "who packs for them",
        "{it} have put their packing out to tender, and want to give the work to {new}.",
        "The buyer at {it} rang. They mean to have {new} make up their loads from now on.",
        "{new} tell us that they have won the work for {it}, and ask for yard passes.",
        "Too much damage in transit, say {it}. They propose to hand all their packing to {new}.",
    ),
    "container": (
        "what they pack in",
        "{it} want to standardise on the {new} for every customer that they serve.",
        "Could {it} be cleared to load in the {new}? They would use nothing else.",
        "The safety audit suggests that {it} move all their work to the {new}.",
        "{it} have been offered a good price on the {new}, and ask to switch to it.",
    ),
    "tare": (
        "empty weight",
        "We put an empty {it} on the bench scale and got {new}. Please book that as its tare.",
        "The maker's new sheet gives {new} for the {it}, lid included. Should we go by it?",
        "A carrier disputes our figure for the {it}, and wants {new} used.",
        "With the reinforced base, the {it} should be down as {new} when empty.",
    ),
    "pool": (
        "who supplies it",
        "Purchasing would like to hire the {it} from the {new}, and from nobody else.",
        "The {new} has bid to take over the whole stock of the {it}.",
        "We are always short of the {it}. The proposal is to move its supply to the {new}.",
    ),
    "cities": (
        "where it delivers",
        "The {it} has sent a new schedule for approval. It would serve just these: {new}.",
        "Planning want the round of the {it} redrawn, so that its full list is {new}.",
        "For its next contract the {it} offers {new}, and no other depot.",
    ),
}
GRANTED = (
    "No objection from anyone, so it stands as asked.",
    "I had my doubts, but the paperwork is in order. Entered today.",
    "Signed on both sides this morning, and in force from now.",
    "We can hardly refuse. The records now say what was requested.",
    "The objection has been withdrawn, and the change has gone through.",
    "Nothing was wrong with the request after all. Carried out.",
)
REFUSED = (
    "I would gladly have approved this, but finance won't have it. Things stay as they were.",
    "The other side never signed, so we are dropping it.",
    "Agreed in principle, for some later year. For now nothing changes.",
    "Whoever raised this had the wrong file open. Please disregard the request.",
    "It was all set to go ahead until legal read the small print. It is off.",
)
UNDONE = (
    "That was entered in error. I have put back what we had before this ticket.",
    "Head office has overruled us, so treat this ticket as never granted.",
    "It fell apart before the first load, and the earlier position is restored.",
)
COUNTERED = (
    "Not as asked. What we settled on, and have now recorded, is this: {new}.",
    "The request had it wrong. I checked at the source, and have put down {new} instead.",
)
CHATTER = (
    "Chased by phone. The person who deals with it is away until Monday.",
    "Copying in the night shift, who asked to be told either way.",
    "The scan of the letter is unreadable. I have asked for another for the file.",
    "Please keep replies on this ticket, and out of my inbox.",
    "Last year's price review was approved separately, and has no bearing here.",
    "The claim for the dented trailer was refused, but that is another matter.",
    "Moved to the right queue. It had been sitting with facilities.",
)
DESKS = ("sales", "finance", "yard", "purchasing", "planning", "claims", "master data")

NAME_STARTS = (
    "Ash", "Bram", "Cold", "Dun", "Elm", "Fen", "Gars", "Hol", "Ink", "Kirk", "Lang",
    "Mor", "Nor", "Oak", "Pen", "Quar", "Rud", "Stan", "Thorn", "Ulv", "Wex", "Yar",
)  # fmt: skip
NAME_ENDS = (
    "beck", "bury", "combe", "croft", "dale", "field", "ford", "garth", "holt", "hurst",
    "leigh", "mead", "minster", "ridge", "shaw", "stead", "thwaite", "vale", "wick", "worth",
)  # fmt: skip
# How many there are of each, and what their names end in.
PARTIES = {
    "customer": (120, ("Trading", "Industries", "Brands")),
    "packer": (100, ("Packing", "Fulfilment")),
    "container": (100, ("crate", "cage", "tote")),
    "pool": (100, ("pool",)),
}
