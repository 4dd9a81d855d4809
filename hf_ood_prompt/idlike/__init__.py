"""ID-like prompt learning (Bai et al., CVPR 2024)."""

# First, because importing PEFT registers the method, which needs this package's modules whole.
import peft  # noqa: F401
