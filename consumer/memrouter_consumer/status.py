"""Versions, counts and lag. It loads no model."""

from importlib.metadata import version
from typing import Any

from memrouter.profiles import PROFILES
from memrouter.routing.bundle import SHIPPED, read_bundle
from memrouter.store.backend import Manifest
from memrouter_consumer.settings import Settings


def versions(settings: Settings, manifest: Manifest) -> dict[str, Any]:
    shipped = PROFILES[settings.profile or manifest.profile].router
    return {
        "version": version("memrouter"),
        "format_version": manifest.format_version,
        "generation": manifest.generation,
        "profile": manifest.profile,
        "encoder": manifest.encoder.model,
        "router": settings.router or (shipped and read_bundle(SHIPPED / shipped).version),
    }


def lags(settings: Settings, manifest: Manifest) -> dict[str, int]:
    from memrouter_consumer.kafka.lag import lag

    return {
        "turns": lag(settings, settings.ingest_group(manifest.generation), settings.topics.turns),
        "questions": lag(settings, settings.query_group, settings.topics.questions),
    }
