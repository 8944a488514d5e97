"""ONNX graphs. Only `engine` imports onnxruntime."""
