"""Random crops ranked against their class's text: the best are ID samples, the worst are ID-like outliers."""
