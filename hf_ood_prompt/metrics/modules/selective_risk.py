from hf_ood_prompt.metrics import base, selective


class SelectiveRisk(base.ScoreMetric):
    """Coverage and selective risk above a `threshold` of confidence, and the area under the risk-coverage curve."""

    references_mean = "1 where the answer is right and 0 where it is wrong"

    def _compute(
        self, predictions: list[float], references: list[int], threshold: float = float("-inf")
    ) -> dict[str, float]:
        return selective.selective_metrics(predictions, references, threshold)
