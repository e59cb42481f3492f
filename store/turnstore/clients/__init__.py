"""Sending through the official SDKs, and recording other programs' traffic."""
