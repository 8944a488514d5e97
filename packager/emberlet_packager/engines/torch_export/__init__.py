"""Compiles .pt2 files. All but `compile.py` runs in a Python that has torch."""
