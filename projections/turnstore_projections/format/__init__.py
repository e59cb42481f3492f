"""The stored bytes: events, their rows, recipes and bundles. No other code knows them."""
