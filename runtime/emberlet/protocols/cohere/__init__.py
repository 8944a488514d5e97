"""The rerank API of Cohere and Jina."""
