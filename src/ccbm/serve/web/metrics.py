"""The server's Prometheus metrics."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from ccbm.serve.web.versions import Versions

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self, versions: Versions, queue_length: Callable[[], float]) -> None:
        self._versions, self._registry = versions, CollectorRegistry()
        registry = self._registry
        ProcessCollector(registry=registry)
        self._requests = Counter("ccbm_requests", "Requests answered", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "ccbm_request_seconds", "Time to answer", ["route"], buckets=_SECONDS, registry=registry
        )
        self.images = Counter(
            "ccbm_images", "Images that were labelled, unknown or failed", ["outcome"], registry=registry
        )
        self.inbox = Counter(
            "ccbm_inbox_photos",
            "Photos kept, reported, passed over or failed",
            ["outcome"],
            registry=registry,
        )
        self.batches = Histogram(
            "ccbm_batch_size", "Images run together", buckets=(1, 2, 4, 8, 16, 64), registry=registry
        )
        self._models = Gauge(
            "ccbm_model_info", "Models being served", ["task", "sha256", "provider"], registry=registry
        )
        Gauge("ccbm_queue_length", "Images in the queue", registry=registry).set_function(queue_length)
        self.connections = Gauge("ccbm_connections", "Open connections", registry=registry)
        self.held_bytes = Gauge("ccbm_transfer_bytes", "Unfinished requests and unread answers", registry=registry)
        self.dropped = Counter("ccbm_dropped_connections", "Connections cut off", ["status"], registry=registry)
        rejected = Gauge("ccbm_rejected_files", "Model files that cannot be served", registry=registry)
        rejected.set_function(lambda: len(versions.rejected))

    def record_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:  # Quick refusals would hide slow answers.
            self._seconds.labels(route).observe(seconds)

    def exposition(self) -> bytes:
        self._models.clear()
        for task, version in self._versions.current.items():
            self._models.labels(task, version.head.sha256, version.entry.provider).set(1)
        return generate_latest(self._registry)
