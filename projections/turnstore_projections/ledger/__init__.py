"""The cache ledger: what each request did with the provider's prompt cache, why, and at what price."""

from .accounts import Break, Entry, Ledger, Status, Totals
from .reckoning import Pricing, reckon
from .requests import Stream

__all__ = ["Break", "Entry", "Ledger", "Pricing", "Status", "Stream", "Totals", "reckon"]
