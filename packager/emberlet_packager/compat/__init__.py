"""The old servers' packers and settings files."""
