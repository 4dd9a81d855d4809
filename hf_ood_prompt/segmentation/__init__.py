"""Generalised few-shot segmentation with multi-scale visual prompts (Hossain et al., CVPR 2024)."""
