"""The commands that `emberlet.cli` finds through the registry."""
