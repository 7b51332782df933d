"""A short version of `make faults`."""

import pytest

from benchmarks.faults.run import fault_run

pytestmark = [pytest.mark.kafka, pytest.mark.usefixtures("kafka")]


def check(outcome):
    assert not any(outcome.violations.values()), outcome
    assert outcome.memories > 500
    assert outcome.erased > 20


def test_an_embedded_worker_under_faults_ends_like_an_undisturbed_one():
    check(fault_run(turns=2_000, conversations=30, faults=4, seed=1, qdrant=None))


def test_several_workers_under_faults_end_like_an_undisturbed_one(qdrant_url):
    check(fault_run(turns=2_000, conversations=30, faults=5, seed=2, qdrant=qdrant_url))
