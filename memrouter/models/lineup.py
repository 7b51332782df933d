"""The models that the settings and the store call for, each loaded on first use."""

from functools import cache, cached_property

from memrouter.answering.readers import fetch_reader, load_reader
from memrouter.answering.reading import Reader
from memrouter.errors import SetupError
from memrouter.models.embedder import Embedder, vector_size
from memrouter.models.encoders import CrossEncoder
from memrouter.models.runtime import Runtime
from memrouter.profiles import PROFILES, EncoderSpec
from memrouter.routing.cases import Case, Judge
from memrouter.routing.deferred import DeferredRouter
from memrouter.settings import MemorySettings
from memrouter.store.backend import Manifest

_HARMLESS = "This sentence checks that the models work."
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


def next_manifest(settings: MemorySettings, old: Manifest) -> Manifest:
    """A generation like `old`, but for what the settings name."""
    profile = settings.profile or old.profile
    same = profile == old.profile
    encoder = old.encoder if same and not settings.encoder else _wanted_encoder(settings, profile)
    router = settings.router or (old.router if same else None)
    # A threshold belongs to its router.
    inherited = old.threshold if same and settings.router in (None, old.router) else None
    return Manifest(
        profile=profile,
        encoder=encoder,
        size=old.size if encoder == old.encoder else vector_size(encoder),
        router=router,
        threshold=inherited if settings.threshold is None else settings.threshold,
    )


def following(settings: MemorySettings, manifest: Manifest) -> MemorySettings:
    """The settings, less those that this generation settles."""
    pinned = [name for name in ("router", "threshold") if getattr(manifest, name) is not None]
    return settings.model_copy(update=dict.fromkeys(["profile", "encoder", *pinned]))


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
                "the setting, or run memrouter rebuild with it"
            )
        self.runtime = Runtime.choose(settings.device, settings.precision, settings.threads or 0)

    @cached_property
    def router(self) -> Judge:
        name = self._settings.router or self._manifest.router or self.profile.router
        if name is None:
            raise SetupError(
                f"the {self.profile_name} profile ships no router; make one with "
                f"memrouter train --profile {self.profile_name}, and pass it as --router"
            )
        return DeferredRouter(name, self.runtime)

    @property
    def chosen_threshold(self) -> float | None:
        if self._settings.threshold is not None:
            return self._settings.threshold
        same_router = self._settings.router in (None, self._manifest.router)
        return self._manifest.threshold if same_router else None

    @property
    def threshold(self) -> float:
        return self.router.threshold if self.chosen_threshold is None else self.chosen_threshold

    @cached_property
    def embedder(self) -> Embedder:
        return _embedder(self._manifest.encoder, self.runtime)

    @cached_property
    def reranker(self) -> CrossEncoder | None:
        return _reranker(self.profile.reranker, self.runtime) if self.profile.reranker else None

    @cached_property
    def reader(self) -> Reader:
        return load_reader(self._settings, self.profile_name, self.runtime)

    def prepare_to_write(self) -> None:
        """Loads and tries the models now, so that a bad setting fails before any turn is taken."""
        self.router.judge([Case("Ana", None, _HARMLESS, 0, [], None)])
        self.embedder.passages([_HARMLESS])

    def prepare_to_read(self) -> None:
        """The same for searching. The reader loads with the first question that needs it."""
        fetch_reader(self._settings, self.profile_name, self.runtime)
        self.embedder.questions([_HARMLESS])
        if self.reranker:
            self.reranker.score(_HARMLESS, [_HARMLESS])
