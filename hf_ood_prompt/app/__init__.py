"""The whole loop in a browser."""
