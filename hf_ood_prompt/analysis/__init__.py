"""Questions about a model: evaluation, comparison, drift, review and the certificate."""
