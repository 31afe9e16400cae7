"""Language models: back ends, the answer cache and the budget."""
