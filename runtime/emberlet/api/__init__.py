"""The HTTP edge: one route table, served by a small ASGI router and by the FastAPI app behind it."""
