"""What `emberlet predict` does with a file: one request, or for many rows a request for each chunk of them."""
