"""OpenAI's embeddings API, and its list of models."""
