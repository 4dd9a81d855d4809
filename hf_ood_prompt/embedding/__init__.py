"""From images and words to features: batching, threads and the cache."""
