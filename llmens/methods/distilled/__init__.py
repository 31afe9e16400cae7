"""The method `distilled`: one network that is taught to play as the selected policy."""
