"""One recorder gathers every metric, and hands reports to the sinks, one module each."""
