"""What every other layer shares. It imports none of them."""
