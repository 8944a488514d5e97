"""Other servers' APIs around any model: each has its routes, and a translator for its bodies."""
