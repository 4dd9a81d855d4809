"""OOD detection on long-tailed data: COCL (Miao et al., AAAI 2024) on frozen embeddings."""
