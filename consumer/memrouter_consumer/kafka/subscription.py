"""A consumer's place in its group: the rebalance callbacks, and a close that cannot hang."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from confluent_kafka import Consumer, KafkaException, TopicPartition

Callback = Callable[[list[TopicPartition]], None]

_GROUP_END_SECONDS = 2


class Subscription:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._error: BaseException | None = None
        self._closing = self._group_is_ending = False

    def open(self, topic: str, on_assign: Callback, on_revoke: Callback, on_lost: Callback) -> None:
        self._consumer.subscribe(
            [topic],
            on_assign=partial(self._call, on_assign),
            on_revoke=partial(self._call, on_revoke),
            on_lost=partial(self._call, on_lost),
        )

    def check(self) -> None:
        """Raises the error of a callback, which the client would garble."""
        if self._error:
            raise self._error

    def close(self) -> None:
        """No callback runs from here on, so nothing more is placed or committed."""
        self._closing = True
        self._consumer.close()

    def _call(self, callback: Callback, _: Consumer, partitions: list[TopicPartition]) -> None:
        if not self._closing:
            try:
                callback(partitions)
            except BaseException as error:
                self._error = error
        elif self._group_is_ending:
            # Closing during a rebalance brings two events, and the first one ends the group.
            # After this one the client asks the group a question, holding the interpreter and
            # with no timeout, and librdkafka drops a question that meets the group's very end.
            # One that has a timeout waits that moment out; later ones fail at once.
            with suppress(KafkaException):
                self._consumer.committed(partitions, _GROUP_END_SECONDS)
        else:
            self._group_is_ending = True
