"""Answers HTTP questions from this process's memory, or through Kafka if it only ingests."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from memrouter.errors import Unavailable
from memrouter.memory import Memory
from memrouter.messages import Answer, Question
from memrouter_consumer import metrics
from memrouter_consumer.client import AsyncClient

# The first answer also loads the reader.
_SECONDS = 120
_RECALLS_AT_ONCE = 2


class Answering:
    def __init__(self, memory: Memory, elsewhere: AsyncClient | None) -> None:
        self._memory, self._elsewhere = memory, elsewhere
        # Apart, so that a quick recall never queues behind a reader.
        self._threads = {
            "answer": ThreadPoolExecutor(memory.concurrency, "http-answer"),
            "recall": ThreadPoolExecutor(_RECALLS_AT_ONCE, "http-recall"),
        }

    async def answer(self, question: Question) -> Answer:
        if self._elsewhere:
            return await self._elsewhere.answer(question, _SECONDS)
        memory, asked_at = self._memory, [datetime.now(UTC)]
        try:
            async with asyncio.timeout(_SECONDS):
                # Here, so that a question that waits for its turn holds no thread.
                while question.after and any(
                    await asyncio.to_thread(memory.must_wait, [question], asked_at)
                ):
                    await asyncio.sleep(0.025)
                work = self._threads[question.mode].submit(memory.answer, [question], wait=False)
                [answer] = await asyncio.wrap_future(work)
        except TimeoutError:
            raise Unavailable(f"no answer within {_SECONDS} s") from None
        metrics.answers.labels(answer.status).inc()
        return answer

    def close(self) -> None:
        """Returns once nothing reads the memory any more."""
        for threads in self._threads.values():
            threads.shutdown(cancel_futures=True)
