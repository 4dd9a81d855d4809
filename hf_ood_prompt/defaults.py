"""Defaults that the library and the command line share. This imports nothing, so that `--help` is quick."""

TPR = 0.95
FPR = 0.05
REVIEW_COUNT = 20
TOP_K = 3
