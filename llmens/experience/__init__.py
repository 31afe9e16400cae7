"""Playing within a budget, and the store of what was played: its tables, SQL views and checks."""
