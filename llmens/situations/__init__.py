"""The situations of an environment, and the labellers that recognise them."""
