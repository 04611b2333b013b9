"""The benchmark: a fixed suite of synthetic markets, on which agents and Factories are scored."""

from harness_factory.bench.results import BenchResult, reference_scores
from harness_factory.bench.running import run_bench

__all__ = ["BenchResult", "reference_scores", "run_bench"]
