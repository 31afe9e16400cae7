"""Learners, and the loop they share."""
