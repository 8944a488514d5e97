"""MXNet checkpoints. Only `engine` imports MXNet."""
