"""Models that were fitted on a table: through their own library, or as the graph that packing compiled."""
