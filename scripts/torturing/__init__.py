"""What scripts/torture runs."""
