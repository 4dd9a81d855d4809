"""A residual adapter on frozen embeddings, beneath a linear classifier."""

import torch
from torch import Tensor, nn

# Unit embeddings are at most 2 apart, and COCL's margin and weights assume features of about this length.
FEATURE_LENGTH = 10.0
# The classifier starts as these shares of the backbone's scale times each class's name, and its centred mean photo.
NAME_SHARE, PHOTO_SHARE = 0.5, 0.3
# The outlier class also starts away from what all classes have in common. Outliers from the same cameras never teach
# that, and unrelated images would be accepted.
DOMAIN_SHARE = 0.2


class LongTailNetwork(nn.Module):
    def __init__(self, size: int, hidden: int, classes: int, outputs: int, seed: int = 0) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            last = nn.Linear(hidden, size)
            self.adapter = nn.Sequential(nn.Linear(size, hidden), nn.ReLU(), last)
            self.classifier = nn.Linear(size, outputs)
            # Only the rows of tail classes take part in training.
            self.prototypes = nn.Parameter((2 * torch.rand(classes, size) - 1) / size**0.5)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Features z = h + MLP(h), and logits."""
        features = FEATURE_LENGTH * embeddings
        features = features + self.adapter(features)
        return features, self.classifier(features)

    @torch.no_grad()
    def warm_start(self, names: Tensor, null_prompt: Tensor, means: Tensor, scale: float) -> None:
        """From the classes' texts and mean photos [K, D]. The outlier class starts as a contentless prompt [D]."""
        centre = means.mean(0)
        rows = scale * (NAME_SHARE * names + PHOTO_SHARE * (means - centre))
        outlier_row = scale * (NAME_SHARE * null_prompt - DOMAIN_SHARE * centre)
        # Each class starts level on its own photos, whatever its name is worth.
        own_logits = (rows * means).sum(-1)
        weights = torch.cat([rows, outlier_row[None]]) / FEATURE_LENGTH
        biases = torch.cat([own_logits.mean() - own_logits, (scale * DOMAIN_SHARE * centre @ centre)[None]])
        self.classifier.weight.copy_(weights[: self.classifier.out_features])
        self.classifier.bias.copy_(biases[: self.classifier.out_features])
