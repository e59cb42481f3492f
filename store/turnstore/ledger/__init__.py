"""Reads a conversation for its cache ledger, and prices it."""
