"""The cache ledger: what each request did with the provider's prompt cache, why, and at what price."""

from .build import Pricing, build_ledger
from .charges import Charge
from .prefixes import BranchEvents
from .report import Break, Entry, Ledger, Status, Totals

__all__ = ["BranchEvents", "Break", "Charge", "Entry", "Ledger", "Pricing", "Status", "Totals", "build_ledger"]
