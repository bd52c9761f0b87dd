"""What an operator watches. No metric has a label for each engine."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from rulwatch_daemon import health

REGISTRY = CollectorRegistry()

CYCLES = Counter("rulwatch_cycles", "Cycles stored", registry=REGISTRY)
REPEATS = Counter("rulwatch_repeats", "Cycles that had arrived before", registry=REGISTRY)
PREDICTIONS = Counter("rulwatch_predictions", "Predictions made", registry=REGISTRY)
REJECTIONS = Counter("rulwatch_rejections", "Input rejected", ["reason"], registry=REGISTRY)
REFUSED = Counter("rulwatch_refused_publishes", "Publishes the broker refused", registry=REGISTRY)
QUEUE_DEPTH = Gauge("rulwatch_queue_depth", "Messages read but not committed", registry=REGISTRY)
OUTBOX_DEPTH = Gauge("rulwatch_outbox_depth", "Messages waiting for the broker", registry=REGISTRY)
OUTBOX_AGE = Gauge(
    "rulwatch_outbox_age_seconds", "How long the oldest of those has waited", registry=REGISTRY
)
SESSIONS_LOST = Counter(
    "rulwatch_sessions_lost", "Connections on which the broker had forgotten us", registry=REGISTRY
)
PROBLEMS = Gauge("rulwatch_problems", "Problems that /healthz names", registry=REGISTRY)
PROBLEMS.set_function(lambda: len(health.problems()))
BROKER_CONNECTED = Gauge("rulwatch_broker_connected", "1 while subscribed", registry=REGISTRY)
STORE_WRITABLE = Gauge("rulwatch_store_writable", "0 while commits fail", registry=REGISTRY)
HEARTBEAT = Gauge(
    "rulwatch_heartbeat_timestamp_seconds", "When the main loop last turned", registry=REGISTRY
)
LATENCY = Histogram(
    "rulwatch_latency_seconds",
    "From reading a batch's first message to committing the batch",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    registry=REGISTRY,
)
