"""Runs a model's samples as its image would, and checks the answers."""
