"""The cache ledger: what each request did with the provider's prompt cache, why, and at what price."""

from .build import build_ledger
from .charges import Charge
from .findings import Finding, Group, StoreLedger
from .money import Pricing, Tariff
from .prefixes import BranchEvents
from .report import Break, Entry, Ledger, Status, Totals

__all__ = [
    "BranchEvents",
    "Break",
    "Charge",
    "Entry",
    "Finding",
    "Group",
    "Ledger",
    "Pricing",
    "Status",
    "StoreLedger",
    "Tariff",
    "Totals",
    "build_ledger",
]
