"""How each engine's files are packed, where its row in the registry does not say it all."""
