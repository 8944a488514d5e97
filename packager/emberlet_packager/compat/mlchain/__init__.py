"""ML-Chain."""
