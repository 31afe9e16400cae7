"""The methods, one family in each module, and the selection among them."""
