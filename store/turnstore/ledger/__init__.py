"""The cache ledger of one conversation, read from the log, and that of a whole store, kept in derived tables."""
