"""Multi Model Server 1.x and MXNet Model Server 0.4."""
