"""`serve` processes, and the faults that befall them."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.faults.gate import Gate
from infra.kafka.broker import LocalBroker

PROGRAM = Path(sys.executable).with_name("memrouter")
_POLL_LIMIT = 6


class Fleet:
    def __init__(
        self,
        settings: dict[str, object],
        broker: LocalBroker | None,
        gate: Gate | None,
        log: Path,
        chance: random.Random,
    ) -> None:
        """With a `gate` the store is a server; without, one process holds it."""
        limits = dict.fromkeys(["max.poll.interval.ms", "session.timeout.ms"], 1000 * _POLL_LIMIT)
        settings = settings | {"kafka": json.dumps(limits), "http_port": 0, "monitor_port": 0}
        self._variables = os.environ | {
            f"MEMROUTER_{k.upper()}": str(v) for k, v in settings.items()
        }
        self._broker, self._gate, self._log, self._chance = broker, gate, log, chance
        self._workers: list[subprocess.Popen[bytes]] = []
        for _ in range(2 if gate else 1):
            self._start()

    @property
    def faults(self) -> list[Callable[[], None]]:
        faults = [self.kill, self.stall, self.leave_and_join]
        faults += [self.restart_broker] if self._broker else []
        return faults + ([self.store_outage] if self._gate else [])

    def _start(self) -> None:
        with self._log.open("ab") as log:
            self._workers.append(
                subprocess.Popen([PROGRAM, "serve"], env=self._variables, stderr=log)
            )

    def _take(self) -> subprocess.Popen[bytes]:
        # The oldest is the one most surely at work.
        return self._workers.pop(0)

    def kill(self) -> None:
        worker = self._take()
        worker.kill()
        worker.wait()
        self._start()

    def stall(self) -> None:
        """Long enough for another worker to take its partitions over, and get ahead of it."""
        self._workers[0].send_signal(signal.SIGSTOP)
        time.sleep(_POLL_LIMIT + self._chance.uniform(3, 6))
        self._workers[0].send_signal(signal.SIGCONT)

    def leave_and_join(self) -> None:
        worker = self._take()
        worker.terminate()
        # A worker that has not yet got as far as handling the signal dies of it.
        if worker.wait(300) not in (0, -signal.SIGTERM):
            raise RuntimeError(f"a worker failed as it drained:\n{self.log()}")
        self._start()

    def restart_broker(self) -> None:
        assert self._broker
        self._broker.stop()
        self._broker.start()

    def store_outage(self) -> None:
        assert self._gate
        self._gate.shut()
        time.sleep(self._chance.uniform(1, 8))
        self._gate.is_shut = False

    def tend(self) -> None:
        """Restarts a worker that found a dependency down as it started, as a supervisor would."""
        for worker in [each for each in self._workers if each.poll() is not None]:
            if "Traceback" in (log := self._log.read_text()):
                raise RuntimeError(f"a worker crashed:\n{log[log.index('Traceback') :][:4000]}")
            self._workers.remove(worker)
            self._start()

    def log(self) -> str:
        return self._log.read_text()[-5_000:]

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
            worker.wait()
