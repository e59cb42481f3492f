"""The logic of verification and erasure, for a database and a bundle alike."""
