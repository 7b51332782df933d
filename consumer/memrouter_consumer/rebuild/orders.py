"""How `rebuild` reaches the one process that holds an embedded store: by files in its folder."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import structlog
from pydantic import BaseModel

from memrouter.errors import MemRouterError, SetupError, Unavailable, locate_crash
from memrouter.files import write_atomically

log = structlog.get_logger()

# Takes the step's name, how much of it is done, and of what total if that is known.
Report = Callable[[str, int, int | None], None]
Result = dict[str, object]

_PICKUP_SECONDS, _SILENCE_SECONDS = 30, 300


class Order(BaseModel):
    action: Literal["rebuild", "hold", "switch", "undo", "drop", "join"] = "rebuild"
    # The `profile`, `router`, `threshold` and `encoder` that were asked for.
    models: dict[str, Any] = {}
    log: bool = True


class Reply(BaseModel):
    progress: tuple[str, int, int | None] = ("Starting", 0, None)
    result: Result | None = None
    error: str | None = None


def hand_over(folder: Path, order: Order, report: Report) -> Result:
    request = folder / f"{uuid4().hex}.order"
    answer = request.with_suffix(".reply")
    write_atomically(request, order.model_dump_json())
    placed_at = time.time()
    try:
        while True:
            time.sleep(0.1)
            if not answer.exists():
                if time.time() - placed_at > _PICKUP_SECONDS:
                    raise SetupError(
                        f"the process that holds {folder} is not a running memrouter serve, so it "
                        "cannot rebuild; wait until it has started or ended, and try again"
                    )
                continue
            reply = Reply.model_validate_json(answer.read_bytes())
            if reply.error:
                raise SetupError(reply.error)
            if reply.result is not None:
                return reply.result
            if time.time() - answer.stat().st_mtime > _SILENCE_SECONDS:
                raise Unavailable("serve has gone silent; run the rebuild again to resume it")
            report(*reply.progress)
    finally:
        request.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)


class Desk:
    """The holder's side. It carries out one order at a time."""

    def __init__(self, folder: Path, carry_out: Callable[[Order, Report], Result]) -> None:
        self._folder, self._carry_out = folder, carry_out
        self._thread = ThreadPoolExecutor(1, "rebuild")
        self._job: tuple[Path, Future[Result]] | None = None
        self._reply, self._replied_at = Reply(), 0.0
        # Nobody waits for these any more, and an old order must not come as a surprise.
        for left in (*folder.glob("*.order"), *folder.glob("*.reply")):
            with suppress(FileNotFoundError):
                if time.time() - left.stat().st_mtime > _PICKUP_SECONDS:
                    left.unlink()

    def attend(self) -> None:
        for request in self._folder.glob("*.order"):
            answer = request.with_suffix(".reply")
            if self._job:
                busy = Reply(error="serve is already rebuilding; wait for that to end")
                write_atomically(answer, busy.model_dump_json())
            else:
                self._reply, self._replied_at = Reply(), 0.0
                self._job = answer, self._thread.submit(self._run, request.read_bytes())
            request.unlink(missing_ok=True)
        self._answer()

    def _run(self, order: bytes) -> Result:
        def report(*progress: Any) -> None:
            self._reply.progress = progress

        return self._carry_out(Order.model_validate_json(order), report)

    def _answer(self) -> None:
        if self._job is None:
            return
        answer, future = self._job
        if future.done():
            self._job, error = None, future.exception()
            if error is None:
                self._reply.result = future.result()
                log.info("rebuild ended", **self._reply.result)
            else:
                known = isinstance(error, MemRouterError | OSError)
                self._reply.error = str(error) if known else locate_crash(error)
                log.warning("rebuild failed", cause=self._reply.error)
        elif time.monotonic() - self._replied_at < 1:
            return
        self._replied_at = time.monotonic()
        write_atomically(answer, self._reply.model_dump_json())

    def close(self) -> None:
        self._thread.shutdown()
        self._answer()
