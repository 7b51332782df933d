"""Closing a consumer in the middle of a rebalance."""

import multiprocessing

import pytest

from memrouter_consumer.kafka.clients import make_consumer
from memrouter_consumer.kafka.cluster import Cluster
from memrouter_consumer.kafka.subscription import Subscription
from memrouter_consumer.kafka.topics import ensure_topics
from tests.support.programs import eventually


def close_with_an_assignment_unseen(settings, count):
    cluster, calls = Cluster(settings), []
    for number in range(count):
        group = f"{settings.topic_prefix}.g{number}"
        subscription = Subscription(make_consumer(settings, group, "static"))
        subscription.open(settings.topics.turns, *[calls.append] * 3)
        eventually(lambda g=group: any(m.assignment.topic_partitions for m in cluster.members(g)))
        subscription.close()
    assert not calls


@pytest.mark.kafka
def test_closing_before_the_assignment_is_seen_ends_and_calls_nothing(bench):
    ensure_topics(settings := bench.settings())
    # The client's hang is a race, so it takes many tries, and it freezes the whole process.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply_async(close_with_an_assignment_unseen, [settings, 100]).get(180)
