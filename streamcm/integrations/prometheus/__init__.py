"""Counts that add, as Prometheus series."""

from streamcm.integrations.prometheus.budget import check_max_series
from streamcm.integrations.prometheus.collector import Collector, worker_families

__all__ = ["Collector", "check_max_series", "worker_families"]
