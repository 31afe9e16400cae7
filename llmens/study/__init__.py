"""A study on disk: its paths, memoised jobs, provenance, and the work of each stage."""
