"""Sends a turn's requests through the official SDKs, and reads their responses."""
