"""Versions, counts and lag. It loads no model."""

from importlib.metadata import version
from typing import Any

from memrouter.profiles import PROFILES
from memrouter.routing.bundle import SHIPPED, read_bundle
from memrouter.store.backend import Manifest
from memrouter_consumer.settings import Settings


def versions(settings: Settings, manifest: Manifest) -> dict[str, Any]:
    shipped = PROFILES[settings.profile or manifest.profile].router
    named = settings.router or manifest.router
    return {
        "version": version("memrouter"),
        "format_version": manifest.format_version,
        "generation": manifest.generation,
        "profile": manifest.profile,
        "encoder": manifest.encoder.model,
        "router": named or (shipped and read_bundle(SHIPPED / shipped).version),
        "threshold": manifest.threshold if settings.threshold is None else settings.threshold,
    }


def lags(settings: Settings, manifest: Manifest) -> dict[str, int]:
    from memrouter_consumer.kafka.lag import lag
    from memrouter_consumer.sources.source import sources

    def ingest(topic: str) -> int:
        return lag(settings, settings.ingest_group(manifest.generation, topic), topic)

    return {
        "turns": sum(ingest(source.topic) for source in sources(settings)),
        "questions": lag(settings, settings.query_group, settings.topics.questions),
    }
