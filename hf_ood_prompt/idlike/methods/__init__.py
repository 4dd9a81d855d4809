"""Prompt-learning methods, one a file."""
