"""The API of Text Embeddings Inference (TEI), and of Hugging Face's `InferenceClient`."""
