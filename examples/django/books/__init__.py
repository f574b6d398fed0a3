"""Books, and lending them."""
