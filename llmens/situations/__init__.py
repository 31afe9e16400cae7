"""The situations of a game, and the labellers that recognise them."""
