"""The learnt methods `fused` and `gate`, and the critic that they share."""
