"""Real Apache Kafka for tests and benchmarks: in a container, or from its Maven artifacts.

`python -m infra.kafka.broker` runs one until Ctrl-C.
"""

import hashlib
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

_POM = Path(__file__).with_name("pom.xml")
SASL_USER, SASL_PASSWORD = "tester", "open-sesame"


class NoBroker(Exception):
    pass


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def docker_runs() -> bool:
    docker = shutil.which("docker")
    return bool(docker and subprocess.run([docker, "info"], capture_output=True).returncode == 0)


def _class_path() -> str:
    digest = hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]
    listing = user_cache_path("memrouter", ensure_exists=True) / f"kafka-{digest}.classpath"
    if not listing.exists() or not all(Path(j).exists() for j in listing.read_text().split(":")):
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", _POM, *goal], check=True)
    return listing.read_text()


class LocalBroker:
    """One KRaft node on loopback, with a second listener that wants a SASL password."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._port = folder, free_port()
        self.address, self.sasl_address = f"127.0.0.1:{self._port}", f"127.0.0.1:{free_port()}"
        controller = f"127.0.0.1:{free_port()}"
        listeners = f"PLAINTEXT://{self.address},SASL://{self.sasl_address}"
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "SASL:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl.plain.sasl.jaas.config": f"{login} "
            f'user_{SASL_USER}="{SASL_PASSWORD}";',
            "log.dirs": folder / "data",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }
        self._config = folder / "server.properties"
        self._config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        # The quick compiler alone, which leaves the cores to the workers.
        self._java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", _class_path()]
        formatting = ["format", "--cluster-id", "bWVtcm91dGVyLXRlc3RzIQ", "--config", self._config]
        command = [*self._java, "kafka.tools.StorageTool", *map(str, formatting)]
        subprocess.run(command, check=True, capture_output=True)

    def start(self) -> None:
        log = self._folder / "broker.log"
        with log.open("ab") as output:
            command = [*self._java, "kafka.Kafka", str(self._config)]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._port)) == 0:
                    return
            if self._process.poll() is not None:
                break
            time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"Kafka did not start (it needs Java 17):\n{log.read_text()[-2000:]}")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


@contextmanager
def real_kafka() -> Iterator[tuple[str, LocalBroker | None]]:
    """Its address and, unless it runs in a container, the broker itself."""
    if docker_runs():
        from testcontainers.community.kafka import KafkaContainer

        with KafkaContainer("confluentinc/cp-kafka:7.6.0").with_kraft() as container:
            yield container.get_bootstrap_server(), None
        return
    if missing := [program for program in ("java", "mvn") if not shutil.which(program)]:
        raise NoBroker(
            f"real Kafka needs a Docker engine, or Java 17 and Maven; missing: {', '.join(missing)}"
        )
    with TemporaryDirectory(prefix="kafka") as folder:
        broker = LocalBroker(Path(folder))
        broker.start()
        try:
            yield broker.address, broker
        finally:
            broker.stop()


if __name__ == "__main__":
    with real_kafka() as (address, _):
        print(address, flush=True)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        signal.sigwait({signal.SIGINT, signal.SIGTERM})
