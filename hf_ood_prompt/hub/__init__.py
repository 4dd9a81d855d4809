"""Saving, loading, pushing and model cards: one way for every model in the package."""
