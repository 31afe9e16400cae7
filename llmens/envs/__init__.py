"""Environments, and what agents and labellers may see of them."""
