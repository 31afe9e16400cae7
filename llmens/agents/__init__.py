"""What acting needs: networks, checkpoints, functions, live models and the pool."""
