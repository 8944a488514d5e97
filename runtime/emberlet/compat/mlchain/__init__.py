"""ML-Chain."""

VERSION = "0.3.1"  # which its replies name
