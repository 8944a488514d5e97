"""Optimising and quantising ONNX graphs."""
