"""The pure half of turnstore: events, their fold, and the request bytes that follow from them."""
