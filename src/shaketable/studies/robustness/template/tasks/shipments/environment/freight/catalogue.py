"""The names that the network is made of. Every company and product is invented."""

from dataclasses import dataclass

DEPOTS = {
    "AMD": ("Ahmedabad", "Asia/Kolkata"),
    "ANR": ("Antwerp", "Europe/Brussels"),
    "ATL": ("Atlanta", "America/New_York"),
    "BHX": ("Birmingham", "Europe/London"),
    "BRE": ("Bremen", "Europe/Berlin"),
    "CHI": ("Chicago", "America/Chicago"),
    "CMH": ("Columbus", "America/New_York"),
    "DAL": ("Dallas", "America/Chicago"),
    "DEN": ("Denver", "America/Denver"),
    "DUI": ("Duisburg", "Europe/Berlin"),
    "EWR": ("Newark", "America/New_York"),
    "GLA": ("Glasgow", "Europe/London"),
    "HAM": ("Hamburg", "Europe/Berlin"),
    "HEL": ("Helsinki", "Europe/Helsinki"),
    "LEJ": ("Leipzig", "Europe/Berlin"),
    "LGG": ("Liège", "Europe/Brussels"),
    "LIL": ("Lille", "Europe/Paris"),
    "LYS": ("Lyon", "Europe/Paris"),
    "MEM": ("Memphis", "America/Chicago"),
    "MRS": ("Marseille", "Europe/Paris"),
    "PHX": ("Phoenix", "America/Phoenix"),
    "PNQ": ("Pune", "Asia/Kolkata"),
    "RTM": ("Rotterdam", "Europe/Amsterdam"),
    "SIN": ("Singapore", "Asia/Singapore"),
    "TMP": ("Tampere", "Europe/Helsinki"),
    "VEN": ("Venlo", "Europe/Amsterdam"),
}
HEAD_OFFICE_ZONE = "Europe/Amsterdam"

FIELDS = (
    "action", "consignment", "manifest", "account", "consignee",
    "dispatched", "pallets", "weight", "scale", "terminal", "remark",
)  # fmt: skip


@dataclass(frozen=True)
class Package:
    """A warehouse system, with its names for FIELDS and its words for each action."""

    name: str
    columns: str
    book: tuple[str, str]
    amend: tuple[str, str]
    cancel: tuple[str, str]
    reinstate: tuple[str, str]


PACKAGES = (
    Package(
        "Bayline",
        "Action Consignment Manifest Account Consignee Dispatched Pallets Weight Scale Terminal Remark",
        ("NEW", "BOOKED"),
        ("AMEND", "CORRECTED"),
        ("CANCEL", "WITHDRAWN"),
        ("REINSTATE", "UNCANCEL"),
    ),
    Package(
        "Rampenwerk",
        "Vorgang Sendung Ladeliste Konto Empfänger Abgang Paletten Gewicht Waage Gerät Bemerkung",
        ("NEU", "ANLAGE"),
        ("KORREKTUR", "ÄNDERUNG"),
        ("STORNO", "GELÖSCHT"),
        ("REAKTIVIERT", "ENTSTORNIERT"),
    ),
    Package(
        "Quaidis",
        "Opération Envoi Bordereau Compte Destinataire Départ Palettes Poids Balance Lecteur Note",
        ("CRÉATION", "NOUVEAU"),
        ("MODIF", "RECTIF"),
        ("ANNULÉ", "SUPPRIMÉ"),
        ("RÉTABLI", "RÉACTIVÉ"),
    ),
    Package(
        "Dokboek",
        "Mutatie Zending Laadlijst Rekening Ontvanger Vertrek Laadborden Massa Weegschaal Scanner Opmerking",
        ("NIEUW", "AANMELDING"),
        ("WIJZIGING", "CORRECTIE"),
        ("VERVALLEN", "GEANNULEERD"),
        ("HEROPEND", "GEREACTIVEERD"),
    ),
)

UNIT_SPELLINGS = {
    "kg": ("kg", "KG", "kgs", "kilo"),
    "lb": ("lb", "LBS", "pounds"),
    "g": ("g", "grams"),
    "t": ("t", "tonnes"),
}
SCALE_MAKES = ("AXW", "BRM", "KDL", "TRV")
TERMINAL_MAKES = ("HX", "MT", "ZR")

TRADE_NAMES = (
    "Alderbrook", "Åkerlund", "Bellecôte", "Brückfeld", "Cœur de Loire", "Corvane", "Drosselhöhe", "Eastmere",
    "Étoile Nord", "Fjällvik", "Greyfen", "Großweiler", "Harrowgate", "Ironleaf", "Järvelä", "Kestrel Bay",
    "L\u2019Écluse", "Marlowe\u2019s", "Northquay", "Oostkade", "Peñalba", "Quillon", "Redmarsh", "Šilta",
    "Three Oaks", 'The "Old Mill"', "Uferweg", "Verdane", "Westhaven", "Zuiderlicht",
)  # fmt: skip
TRADES = ("Foods", "Tools", "Papier", "Textiles", "Bau", "Pharma", "Marine", "Électrique", "Glass", "Agri")
LEGAL_FORMS = (" Ltd", " GmbH", " SARL", " BV", ", Inc.", " Oy", " & Co", ", LLC")
REMARKS = (
    "tail lift needed", "do not stack", "call ahead, ask for goods-in", "keep dry; top load only",
    "customs papers in pouch", "cancel slot if late", 'marked "fragile"', "dock 4 | rear gate", "rewrapped",
)  # fmt: skip
LONG_REMARKS = ("gate code\n#4471", "deliver to unit\n#12, second floor", "two drops:\nyard first")
