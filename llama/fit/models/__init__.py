"""Which models exist, and how good they are."""
