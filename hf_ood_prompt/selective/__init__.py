"""Selective zero-shot classification with augmented attributes (after Song et al., ECCV 2018)."""
