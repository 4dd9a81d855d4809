"""One thread that runs the model on whatever has gathered while it was busy. It never waits for more."""

import threading
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, NamedTuple

from PIL.Image import Image

MOST_A_BATCH = 128


class _Job(NamedTuple):
    image: Image
    top_k: int
    result: Future


class Batcher:
    def __init__(self, model: Any) -> None:
        self.model = model
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def submit(self, image: Image, top_k: int = 0) -> Future:
        """An `Explanation` with at least `top_k` classes; with 0, it may be a plain `Prediction`."""
        self._jobs.put(job := _Job(image, top_k, Future()))
        return job.result

    def close(self) -> None:
        """After the jobs that wait."""
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        while True:
            jobs = [self._jobs.get()]
            while len(jobs) < MOST_A_BATCH and not self._jobs.empty():
                jobs.append(self._jobs.get())
            self._run([job for job in jobs if job and job.result.set_running_or_notify_cancel()])
            if not all(jobs):
                return

    def _run(self, jobs: list[_Job]) -> None:
        images, top_k = [job.image for job in jobs], max((job.top_k for job in jobs), default=0)
        try:
            results = self.model.explain_each(images, top_k=top_k) if top_k else self.model.predict_each(images)
            for job, (_, result) in zip(jobs, results, strict=True):
                if isinstance(result, Exception):
                    job.result.set_exception(result)
                else:
                    job.result.set_result(result)
        except Exception as error:  # These requests fail, and the next ones are served.
            for job in jobs:
                if not job.result.done():
                    job.result.set_exception(error)
