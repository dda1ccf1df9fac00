"""Which of a pipeline's components learn, and from what."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from spacy.language import Language
from spacy.pipeline import Tok2Vec
from spacy.pipeline.tok2vec import Tok2VecListener
from thinc.api import Model

from ...annotation import Kind, kind_of
from ...config.load import Settings
from ...config.pipeline import locate_layer
from ...errors import ConfigError, InputError, suggest
from ...events import Emit, Notice


def listeners_of(nlp: Language, name: str) -> list[tuple[Tok2VecListener, str]]:
    """A component's listeners, each with the tok2vec that feeds it: the last that matches, before the component."""
    earlier = nlp.components[: nlp.component_names.index(name)]
    encoders = [each for each, pipe in earlier if isinstance(pipe, Tok2Vec)]
    found = []
    for node in model_of(nlp, name).walk():
        if isinstance(node, Tok2VecListener):
            if not (matches := [each for each in encoders if node.upstream_name in ("*", each)]):
                raise ConfigError(f"components.{name} listens to a tok2vec, but nlp.pipeline has none before it.")
            found.append((node, matches[-1]))
    return found


def model_of(nlp: Language, name: str) -> Model:
    return nlp.get_pipe(name).model  # type: ignore[attr-defined]


class Components:
    """What the config says of the trainable components. Lists are in the pipeline's order."""

    def __init__(self, nlp: Language, settings: Settings) -> None:
        training = settings.config["training"]
        for key in ("frozen_components", "annotating_components"):
            for name in set(training[key]) - set(nlp.component_names):
                raise ConfigError(f"training.{key}: the pipeline has no {name!r}. {suggest(name, nlp.component_names)}")
        trainable = {
            name: pipe
            for name, pipe in nlp.components
            if getattr(pipe, "is_trainable", False) and isinstance(getattr(pipe, "model", None), Model)
        }
        self.order = list(trainable)
        self.sourced = [name for name in nlp.component_names if "source" in settings.config["components"][name]]
        self.frozen = [name for name in trainable if name in (*training["frozen_components"], *nlp.disabled)]
        self.annotating: list[str] = list(training["annotating_components"])
        self.encoders = [name for name, pipe in trainable.items() if isinstance(pipe, Tok2Vec)]
        # Of all but the encoders.
        self.kinds = {name: kind_of(pipe) for name, pipe in trainable.items() if name not in self.encoders}
        self.upstreams = {name: {encoder for _, encoder in listeners_of(nlp, name)} for name in self.kinds}
        self.learners = [name for name in self.kinds if name not in self.frozen]
        self.pretrained = locate_layer(nlp, settings)[0]
        for name in self.frozen:
            if name not in self.sourced and name not in nlp.disabled:
                raise ConfigError(f"{name} is frozen, but has no weights. Give it a `source`, or let it be trained.")

    def needed_by(self, names: Collection[str]) -> list[str]:
        """These components, and those that have to run before them."""
        return [*self.annotating, *sorted({encoder for name in names for encoder in self.upstreams[name]}), *names]

    def known_kinds(self, names: Collection[str]) -> dict[str, Kind]:
        return {name: kind for name, kind in self.kinds.items() if kind and name in names}


@dataclass(frozen=True, kw_only=True)
class Roles:
    components: Components
    # Those whose weights change.
    trained: list[str]
    # Those that learn from labels or from a teacher.
    supervised: list[str]
    # Trained ones that keep their accuracy by learning their own annotations. A frozen one only guides its tok2vec.
    rehearsed: list[str]
    # Whether a trained tok2vec is adapted to the raw text, by the pretraining objective.
    adapts: bool

    @property
    def kinds(self) -> Mapping[str, Kind | None]:
        """Of the components that have a loss."""
        with_loss = {*self.supervised, *self.rehearsed}
        return {name: kind for name, kind in self.components.kinds.items() if name in with_loss}

    @property
    def has_trained_start(self) -> bool:
        return any(name in self.components.sourced for name in self.trained)

    def on_labels_alone(self, labelled: Collection[str]) -> "Roles":
        """For a fit that is used only for the `labelled` components, so that the others need no care."""
        components = self.components
        supervised = [name for name in self.supervised if name in labelled]
        needed = {encoder for name in supervised for encoder in components.upstreams[name]}
        trained = [name for name in self.trained if name in needed or name in supervised]
        return replace(self, trained=trained, supervised=supervised, rehearsed=[], adapts=False)

    def without_sourced(self) -> "Roles | None":
        """With only the new components trained. None if one of them listens to a sourced tok2vec that has changed."""
        components = self.components
        new = [name for name in self.trained if name not in components.sourced]
        if any(each in self.trained and each not in new for name in new for each in components.upstreams.get(name, ())):
            return None
        supervised = [name for name in self.supervised if name in new]
        return replace(self, trained=new, supervised=supervised, rehearsed=[], adapts=False)


def assign_roles(components: Components, supervised: Collection[str], *, has_raw_text: bool, emit: Emit) -> Roles:
    """`supervised` are the components for which the labels or the teacher have annotations."""
    for name in components.learners:
        if name not in supervised and name not in components.sourced:
            kind = components.kinds[name]
            what = f'spans under the key "{kind.spans_key}"' if kind and kind.spans_key else "annotation for it"
            raise InputError(
                f"The {name} component has nothing to learn from: neither the labels nor a teacher have {what}.\n"
                "Give labels with --paths.train, or remove it from nlp.pipeline."
            )
    main = components.pretrained
    adapts = has_raw_text and main in components.sourced and main not in components.frozen
    wanted = {encoder for name in supervised for encoder in components.upstreams[name]} | ({main} if adapts else set())
    encoders = []
    rehearsed = set()
    for encoder in components.encoders:
        if encoder not in wanted or encoder in components.frozen:
            continue
        dependents = [
            name
            for name, upstreams in components.upstreams.items()
            if encoder in upstreams and name in components.sourced and name not in supervised
        ]
        if at_risk := [name for name in dependents if not (has_raw_text and components.kinds[name])]:
            why = "we can't rehearse them" if has_raw_text else "there is no raw text to rehearse them on"
            emit(Notice(f"{encoder} stays as it is: {', '.join(at_risk)} listen to it, and {why}"))
        else:
            encoders.append(encoder)
            rehearsed.update(dependents)
    if adapts and main not in supervised and components.kinds.get(main):
        rehearsed.add(main)
    trained = {*encoders, *supervised, *rehearsed} - set(components.frozen)
    if not (supervised or rehearsed):
        raise ConfigError(
            "There is nothing to train. Give labels with --paths.train or, "
            "to adapt a trained pipeline whose tok2vec is not frozen, text with --paths.raw_text."
        )
    return Roles(
        components=components,
        trained=[name for name in components.order if name in trained],
        supervised=[name for name in components.order if name in supervised],
        rehearsed=[name for name in components.order if name in rehearsed],
        adapts=adapts and main in trained,
    )
