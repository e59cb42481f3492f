"""Backends that keep agent frameworks' conversations in a store. Each needs the extra of its framework."""
