"""Decoding, pixels, and whatever a caller may pass as an image. Nothing here needs torch."""
