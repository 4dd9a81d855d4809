"""Frozen image-text models behind one small interface. Only this package knows that CLIP and SigLIP differ."""
