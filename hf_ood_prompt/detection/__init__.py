"""From embeddings to scores and decisions, shared by every detector. Every score is higher for ID input."""
