"""TorchScript files. Only `engine` imports torch."""
