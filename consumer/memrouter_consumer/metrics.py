"""Every Prometheus metric. No label holds a tenant, an id or chat text."""

from prometheus_client import Counter, Gauge, Histogram

from memrouter import stages

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

lag = Gauge("memrouter_lag_records", "Records left in this worker's partitions", ["topic"])
paused = Gauge("memrouter_paused", "1 while back-pressure stops consumption", ["topic"])
dependency_down = Gauge(
    "memrouter_dependency_down", "1 while the store or Kafka fails and is retried", ["topic"]
)
batch_records = Histogram(
    "memrouter_batch_records", "Records in a batch", ["topic"], buckets=[4**n for n in range(8)]
)
stage_seconds = Histogram(
    "memrouter_stage_seconds",
    "Time in a stage, for a batch or question",
    ["stage"],
    buckets=_SECONDS,
)
searchable_seconds = Histogram(
    "memrouter_searchable_seconds", "From a record's time until it is applied", buckets=_SECONDS
)
turns = Counter("memrouter_turns", "Turns decided", ["op"])
changes = Counter("memrouter_changes", "Edits, deletes and forgets applied", ["event"])
answers = Counter("memrouter_answers", "Questions answered", ["status"])
dead_letters = Counter("memrouter_dead_letters", "Records that could not be used", ["topic"])
expired_records = Counter(
    "memrouter_expired_records", "Records that retention removed unread", ["topic"]
)

stages.observers.append(lambda stage, seconds: stage_seconds.labels(stage).observe(seconds))
