"""A rebuild from its start to its switch. Stopped anywhere, it resumes when it is run again."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from operator import attrgetter

from memrouter.errors import SetupError, Unavailable
from memrouter.generation import Generation
from memrouter.memory import FOLLOW_SECONDS
from memrouter.models.lineup import Lineup, following, next_manifest
from memrouter.store.catalog import Catalog, Standby
from memrouter.store.store import Store, within
from memrouter.writing.carrying import carry_over, copy_erasures
from memrouter_consumer.kafka.cluster import Cluster, Topic
from memrouter_consumer.kafka.topics import ensure_topics
from memrouter_consumer.positions import resume_at
from memrouter_consumer.rebuild.orders import Order, Report
from memrouter_consumer.rebuild.replay import Replay
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.source import sources

# Ingest resumes by itself after this long, should the rebuild die.
_PAUSE_SECONDS = 60
# A worker that takes longer to stop costs only repeated decisions.
_DRAIN_SECONDS = 20
_MODELS_OF = attrgetter("profile", "router", "encoder")


class Rebuild:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        order: Order,
        report: Report,
        stop: threading.Event,
        ingest_has_stopped: Callable[[], bool] = lambda: True,
    ) -> None:
        """`ingest_has_stopped` speaks for this process; Kafka is asked about others."""
        self._settings = settings.model_copy(update=order.models)
        self._catalog, self._order, self._report, self._stop = catalog, order, report, stop
        self._ingest_has_stopped = ingest_has_stopped
        self._old = Store(catalog)
        self._sources = sources(settings) if settings.bootstrap_servers and order.log else []
        self._cluster = Cluster(settings)

    def run(self) -> dict[str, object]:
        started, action = time.monotonic(), self._order.action
        if action == "drop":
            standby = self._catalog.pointer().standby
            self._catalog.drop_standby()
            return {"dropped": standby and standby.manifest.generation}
        if action == "join" and not self._catalog.shared:
            raise SetupError("--join needs a Qdrant server; one process holds an embedded store")
        if self._sources:
            ensure_topics(self._settings)
        elif self._order.log and self._old.has_read_a_log():
            raise SetupError(
                "this store is fed by Kafka; give --bootstrap-servers, or --no-log to rebuild "
                "from the store alone"
            )

        self._standby = self._choose()
        manifest = self._standby.manifest
        settings = following(self._settings, manifest)
        self._new = new = Generation(settings, Store(self._catalog, manifest), replaces=self._old)
        if action != "join":
            self._copy_erasures()
        with closing(Replay(new, self._sources, self._settings)) as self._replay:
            if action == "join":
                self._help()
                return {"generation": manifest.generation, "replayed": self._replay.replayed}
            self._catch_up()
            carried = self._carry_over(self._catch_up)
            self._report("Purging erased text", 0, None)
            new.store.backend.purge()
            if action == "hold":
                new.flush()
                self._catalog.update_standby(Standby(manifest=manifest, state="held"))
            else:
                self._switch()
        if action != "hold":
            if self._catalog.shared:
                # What was written without the log, between the first pass and the switch.
                carried += self._carry_over(lambda: None)
            self._report("Purging erased text", 0, None)
            # The replay may have met erasures that the old ingest had not reached.
            copy_erasures(new.store, self._old)
            self._old.backend.purge()
        return {
            "generation": manifest.generation,
            "switched": action != "hold",
            "replayed": self._replay.replayed,
            "carried_over": carried,
            "memories_before": self._old.backend.count(within(["memory"])),
            "memories": new.store.backend.count(within(["memory"])),
            "seconds": round(time.monotonic() - started, 2),
        }

    def _choose(self) -> Standby:
        """The generation to bring up to date, which is made now unless there is one."""
        action, standby = self._order.action, self._catalog.pointer().standby
        if action == "undo":
            if standby and standby.state == "previous":
                return standby
            raise SetupError("there is no switch to undo; --drop abandons a rebuild")
        under_way = standby if standby and standby.state != "previous" else None
        if action in ("switch", "join"):
            if under_way:
                return under_way
            raise SetupError("no rebuild is under way or held; start one with memrouter rebuild")

        wanted = next_manifest(self._settings, self._old.manifest)
        if under_way is None:
            if _MODELS_OF(wanted) != _MODELS_OF(self._old.manifest):
                # Before anything is dropped, so that a bad option costs nothing.
                Lineup(following(self._settings, wanted), wanted).prepare_to_write()
            if standby:
                self._catalog.drop_standby()
            self._catalog.add_standby(wanted)
            under_way = self._catalog.pointer().standby
        assert under_way
        same = under_way.manifest == wanted.model_copy(
            update={"generation": under_way.manifest.generation}
        )
        if self._order.models and not same:
            raise SetupError(
                "a rebuild with other settings is under way or held; finish it with --switch, "
                "or abandon it with --drop"
            )
        return under_way

    def _copy_erasures(self) -> None:
        """Before the replay, so that erased text is never written to the new generation."""
        self._report("Copying erasures", 0, None)
        target = self._new.store
        empty = target.backend.count(within(["conversation", "memory", "early_edit"])) == 0
        copy_erasures(self._old, target)
        if empty and not target.has_read_a_log():
            target.backend.mark_purged()

    def _wait(self, seconds: float = 0.05) -> None:
        if self._stop.wait(seconds):
            raise Unavailable("the rebuild was stopped; run it again to resume")

    def _is_ours(self) -> Standby | None:
        standby = self._catalog.pointer().standby
        return standby if standby and standby.manifest == self._standby.manifest else None

    def _catch_up(self) -> None:
        remaining = self._replay.until_now()
        total = remaining()
        while count := remaining():
            self._report("Replaying", total - count, total)
            self._wait(0.25 if self._catalog.shared else 0.05)
            self._check_still_ours()

    def _check_still_ours(self) -> None:
        if not self._is_ours():
            raise SetupError("another process has finished or dropped this rebuild; see status")

    def _help(self) -> None:
        while (standby := self._is_ours()) and standby.state == "building":
            self._replay.until_now()()
            self._report("Replaying", self._replay.replayed, None)
            self._wait(1)

    def _carry_over(self, catch_up: Callable[[], None]) -> int:
        self._report("Carrying over what the log lacks", 0, None)
        new = self._new
        assert new.precedent

        def settle() -> None:
            self._wait(0)
            catch_up()

        return carry_over(new.precedent, new.store, new.models.embedder, settle)

    def _switch(self) -> None:
        self._report("Switching", 0, None)
        new = self._new.store
        with self._ingest_paused():
            handover = self._old_offsets()
            self._catch_up()
            self._replay.close()
            self._check_still_ours()
            # Back to where the old ingest stopped: the turns after that are owed decisions.
            for topic, offsets in handover:
                new.put_offsets(topic.name, topic.id, offsets, rewind=True)
                group = self._settings.ingest_group(new.manifest.generation, topic.name)
                self._cluster.commit(group, topic.name, offsets)
            self._new.flush()
            self._catalog.switch(new.manifest)

    def _old_offsets(self) -> list[tuple[Topic, dict[int, int]]]:
        found = []
        for source, group in zip(self._sources, self._old_groups(), strict=True):
            topic = self._cluster.topic(source.topic)
            committed = self._cluster.committed(group, topic)
            found.append((topic, resume_at(self._old, source, topic, committed, self._settings)))
        return found

    def _old_groups(self) -> list[str]:
        generation = self._old.manifest.generation
        return [self._settings.ingest_group(generation, each.topic) for each in self._sources]

    @contextmanager
    def _ingest_paused(self) -> Iterator[None]:
        """So that no turn whose decision was sent is missing just after the switch."""
        self._check_still_ours()
        lease = {"paused_until": time.time() + _PAUSE_SECONDS}
        self._catalog.update_standby(self._standby.model_copy(update=lease))
        try:
            limit = time.monotonic() + _DRAIN_SECONDS
            self._wait(FOLLOW_SECONDS if self._catalog.shared else 0)
            while self._old_ingest_runs() and time.monotonic() < limit:
                self._wait()
            yield
        except BaseException:
            if self._is_ours():
                self._catalog.update_standby(self._standby.model_copy(update={"paused_until": 0}))
            raise

    def _old_ingest_runs(self) -> bool:
        if self._catalog.shared:
            return any(map(self._cluster.members, self._old_groups()))
        return not self._ingest_has_stopped()
