"""How each handler style's code is packed, where its row in the registry does not say it all."""
