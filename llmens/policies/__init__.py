"""How a pool plays: the policy, its selectors and combiners, and the one rollout loop."""
