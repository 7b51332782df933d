"""The models that the settings and the store call for, each loaded on first use."""

from functools import cache, cached_property

from memrouter.answering.readers import load_reader
from memrouter.answering.reading import Reader
from memrouter.errors import SetupError
from memrouter.models.embedder import Embedder, vector_size
from memrouter.models.encoders import CrossEncoder
from memrouter.models.runtime import Runtime
from memrouter.profiles import PROFILES, EncoderSpec
from memrouter.routing.cases import Judge
from memrouter.settings import MemorySettings
from memrouter.store.backend import Manifest

# Weights are read-only, so every Memory of a process shares them.
_embedder, _reranker = cache(Embedder), cache(CrossEncoder)


def _wanted_encoder(settings: MemorySettings, profile: str) -> EncoderSpec:
    if settings.encoder is None:
        return PROFILES[profile].encoder
    known = {each.encoder.model: each.encoder for each in PROFILES.values()}
    return known.get(settings.encoder, EncoderSpec(model=settings.encoder))


def new_manifest(settings: MemorySettings) -> Manifest:
    profile = settings.profile or "default"
    encoder = _wanted_encoder(settings, profile)
    return Manifest(profile=profile, encoder=encoder, size=vector_size(encoder))


class Lineup:
    def __init__(self, settings: MemorySettings, manifest: Manifest) -> None:
        self._settings, self._manifest = settings, manifest
        self.profile_name = settings.profile or manifest.profile
        self.profile = PROFILES[self.profile_name]
        wanted = _wanted_encoder(settings, self.profile_name)
        if (
            settings.encoder or self.profile_name != manifest.profile
        ) and wanted != manifest.encoder:
            raise SetupError(
                f"the store's vectors come from {manifest.encoder.model}, not {wanted.model}; drop "
                "the setting, or rebuild: name a new store, and serve replays the log into it"
            )
        self.runtime = Runtime.choose(settings.device, settings.precision, settings.threads or 0)

    @cached_property
    def router(self) -> Judge:
        name = self._settings.router or self.profile.router
        if name is None:
            raise SetupError(
                f"the {self.profile_name} profile ships no router; make one with "
                f"memrouter train --profile {self.profile_name}, and pass it as --router"
            )
        # Imported here, so that a process that only answers never loads torch.
        from memrouter.routing.router import Router

        return Router(name, self.runtime)

    @property
    def threshold(self) -> float:
        chosen = self._settings.threshold
        return self.router.threshold if chosen is None else chosen

    @cached_property
    def embedder(self) -> Embedder:
        return _embedder(self._manifest.encoder, self.runtime)

    @cached_property
    def reranker(self) -> CrossEncoder | None:
        return _reranker(self.profile.reranker, self.runtime) if self.profile.reranker else None

    @cached_property
    def reader(self) -> Reader:
        return load_reader(self._settings, self.profile_name, self.runtime)
