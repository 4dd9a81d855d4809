"""Few-shot image classifiers that also say "none of these"."""
