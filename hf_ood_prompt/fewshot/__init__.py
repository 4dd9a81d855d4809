"""The few-shot detector: examples in, a frozen head out. It knows features and text embeddings, and no training."""
