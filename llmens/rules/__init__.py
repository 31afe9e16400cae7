"""Formulas, rules and controllers: text from users and models that is parsed and interpreted, never run."""
