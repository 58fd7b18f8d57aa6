"""What this process has counted. The store's own figures are read when they are asked for."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUESTS = Histogram(
    "opgauge_request_seconds",
    "The time from a request to the end of its answer.",
    ["method", "route", "status"],
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
    registry=REGISTRY,
)
JOBS = Counter("opgauge_jobs_accepted", "Jobs stored.", registry=REGISTRY)
RESULTS = Counter("opgauge_results", "Results stored.", ["verdict"], registry=REGISTRY)
LOST_ATTEMPTS = Counter(
    "opgauge_lost_attempts", "Attempts at a task whose worker was lost.", registry=REGISTRY
)
