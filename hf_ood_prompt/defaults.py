"""Defaults and limits that the library and the command line share. This imports nothing, so that `--help` is quick."""

TPR = 0.95
FPR = 0.05
ANSWERED_SCORE = 1e6
"""The default score of a photo that its owner gave a class; minus that for an unknown one."""
REVIEW_COUNT = 20
TOP_K = 3
BENCHMARK_SHOTS, BENCHMARK_SEEDS = (1, 4), 3
LONGTAIL_EPOCHS = 50
SEGMENTER_EPOCHS, SEGMENTER_SHOTS, SEGMENTER_PIXELS = 30, 5, 616 * 462
HOST = "127.0.0.1"
MAX_BODY_MB, MAX_TOTAL_MB, MAX_QUEUE = 32.0, 256.0, 64
MAX_CLASSES = 100_000
MAX_SEED = 2**32 - 1
IGNORED = 255
"""The mask value of pixels that have no class."""
