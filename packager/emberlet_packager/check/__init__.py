"""Tries a model, or an image, under the rules of the place where it will run."""
