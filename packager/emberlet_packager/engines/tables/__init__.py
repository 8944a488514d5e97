"""Compiles table models. All but `compile.py` runs in the model's own environment, beside its library."""
