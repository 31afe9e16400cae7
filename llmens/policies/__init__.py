"""How a pool plays: the policy, its selectors and its combiners."""
