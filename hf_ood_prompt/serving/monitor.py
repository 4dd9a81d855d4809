"""What the server has decided: counts for Prometheus, and a log of one JSON line a decision."""

import hashlib
import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, BinaryIO

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from ..errors import shortened
from ..progress import say
from ..text import printable
from .bodies import Upload

# Each label costs Prometheus a series for each action.
MOST_LABELS = 200
# Scores differ in scale, so the buckets double on both sides of the threshold.
MARGINS = sorted([0, *(sign * 2.0**power for sign in (-1, 1) for power in range(-7, 6))])


class Monitor:
    """Only the event loop's thread calls it. `log` is unbuffered, so that a failed line is not written later."""

    def __init__(self, model: Any, log: BinaryIO | None) -> None:
        self.registry, self._log, self._failing, self._torn = CollectorRegistry(), log, False, False
        self._labels = {name: printable(name) for name in model.class_names[:MOST_LABELS]}
        self.fingerprint: str = model.fingerprint
        self._threshold = model.threshold or 0.0
        own: dict[str, Any] = {"namespace": "hf_ood_prompt", "registry": self.registry}
        self.decisions = Counter("decisions", "Images decided.", ["action", "label"], **own)
        self.margin = Histogram("score_margin", "The score minus the threshold.", buckets=MARGINS, **own)
        tenths = [k / 10 for k in range(1, 11)]
        self.confidence = Histogram("confidence", "The probability of the best class.", buckets=tenths, **own)
        self.seconds = Histogram("request_seconds", "The time to answer a request.", ["route"], **own)
        self.refusals = Counter("refusals", "Requests refused.", ["status"], **own)
        self.unreadable = Counter("unreadable_images", "Files that could not be read.", **own)
        self.queue = Gauge("queue_images", "Images that are being decoded or wait for the model.", **own)
        self.lost = Counter("log_errors", "Decisions that could not be logged.", **own)

    def record(self, upload: Upload, answer: dict[str, Any]) -> None:
        self.decisions.labels(answer["action"] or "", self._labels.get(answer["label"], "")).inc()
        self.margin.observe(answer["id_score"] - self._threshold)
        self.confidence.observe(answer["confidence"])
        if self._log is None:
            return
        entry = {"time": datetime.now(UTC).isoformat(), "path": upload.name and shortened(upload.name)}
        entry |= {"sha256": hashlib.sha256(upload.content).hexdigest(), **answer, "model": self.fingerprint}
        line = ("\n" * self._torn + json.dumps(entry) + "\n").encode()
        try:
            while line:  # A disk that fills up takes part of a line.
                line, self._torn = line[self._log.write(line) :], True
            self._failing = self._torn = False
        except OSError as error:
            self.lost.inc()
            if not self._failing:
                with suppress(OSError):  # Standard error may be on the same disk.
                    say(
                        f"Cannot write the log: {error.strerror}. The server goes on answering, but log lines are lost."
                    )
            self._failing = True
