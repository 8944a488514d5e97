"""PMML files. Only `engine` and `evaluator` need Java."""
