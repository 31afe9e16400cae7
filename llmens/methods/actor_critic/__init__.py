"""How `fused` learns on vector observations: an actor and its critics, taught by the pool and by all stored steps."""
