"""ODIN on any image classifier."""
