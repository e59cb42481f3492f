"""What the list of conversations and the search index derive from events."""
