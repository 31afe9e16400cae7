"""Ways of playing with a pool: combiners, switching and selection."""
