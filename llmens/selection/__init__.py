"""Playing policies on shared seeds, and racing them by successive halving."""
