"""The config of a pipeline run that adapts a trained pipeline."""

from spacy.language import Language
from thinc.api import Config

from ..config.trained import load_trained_pipeline
from ..config.tree import Section
from ..config.upgrade import OUR_READER
from ..errors import ConfigError
from ..events import Emit, Notice
from .components import Component, components_of, requested_factories, with_unique_names
from .labels import LabelFiles
from .options import InitOptions
from .rendering import add_recipe, literal, sections_text, standalone_component, width_of
from .sources import trained_config
from .supervision import Supervision, is_learned
from .teachers import KnownTeacher, OfferingTeacher, choose_language
from .user_config import find_place, refuse_transformer


def sourced_pipeline_config(source: str, options: InitOptions, teacher: KnownTeacher | None, emit: Emit) -> str:
    refuse_transformer(trained_config(source), source, is_trained=True)
    nlp = load_trained_pipeline(source)
    choose_language(options, (source, str(nlp.lang)), teacher, emit)
    supervision = Supervision(LabelFiles(options, nlp), teacher)
    existing = components_of(nlp, nlp.pipe_names)
    added = with_unique_names(_additions(nlp, existing, supervision, options), nlp.component_names)
    supervision.labels.read_for(existing + added)
    supervision.require(added, "leave it out of --pipeline")
    emit(Notice(f"Components: {', '.join(nlp.component_names) or 'none'}, from {source}."))
    for each in added:
        emit(Notice(f"Added a new {each.name}, with its own tok2vec, for the {each.kind.description}."))
    supervision.report(existing + added, emit)
    sections = "\n".join(standalone_component(supervision.fit(each, emit)) for each in added)

    original = nlp.config.interpolate()
    names = [*nlp.component_names, *(each.name for each in added)]
    blocks = original["components"] | Config().from_str(f"[components]\n{sections}")["components"]
    place = _place(source, names, blocks, is_supervised=bool(options.train or teacher))
    config = _sourcing_config(source, original, nlp.component_names, options)
    config["nlp"] |= {"pipeline": names, "disabled": list(nlp.disabled)}
    text = f"# From here on, it is the trained pipeline.\n{sections_text(config)}\n{sections}"
    return add_recipe("pipeline", text, place, width_of(blocks[place["component"]]), options)


def _additions(
    nlp: Language, existing: list[Component], supervision: Supervision, options: InitOptions
) -> list[Component]:
    if options.pipeline is not None:
        names = [name for name in options.pipeline if name not in nlp.component_names]
        requested = supervision.requested(requested_factories(names)) if set(names) - {"tok2vec"} else []
        return [each for each in requested if each.kind not in [other.kind for other in existing]]
    is_offered = isinstance(supervision.teacher, OfferingTeacher)
    annotated = supervision.components() if is_offered else supervision.labels.components()
    missing = [each for each in annotated if not is_learned(each, existing)]
    # A treebank has tags and lemmas whether or not they are wanted.
    return missing if missing == annotated else [each for each in missing if each.kind.has_chosen_labels]


def _place(source: str, names: list[str], blocks: Section, *, is_supervised: bool) -> Section:
    try:
        place = find_place(
            {"nlp": {"pipeline": names}, "components": blocks}, "pipeline" if is_supervised else "tok2vec"
        )
    except ConfigError:
        raise ConfigError(
            f"{source} has no tok2vec, so raw text alone can't improve it.\nAdd --train LABELS to this command."
        ) from None
    return place | {"corpus": "corpora.pretrain"}


def _sourcing_config(source: str, original: Config, names: list[str], options: InitOptions) -> Config:
    """Of the source's `[initialize]` nothing is kept: it names files on the machine that trained it."""
    name = literal(source)
    training = original["training"]
    copy = {"@callbacks": "spacy.copy_from_base_model.v1", "tokenizer": name, "vocab": name}
    sections = {
        "paths": {"train": literal(options.train_setting), "dev": literal(options.dev), "raw_text": None},
        "nlp": original["nlp"],
        "corpora": {"pretrain": {"@readers": OUR_READER, "path": "${paths.raw_text}"}},
        "system": {"seed": 0, "gpu_allocator": None},
        "training": {
            "seed": "${system.seed}",
            "gpu_allocator": "${system.gpu_allocator}",
            "frozen_components": [],
            "annotating_components": [each for each in training["annotating_components"] if each in names],
            "score_weights": training["score_weights"],
        },
        "initialize": {"before_init": copy},
        "components": {each: {"source": name} for each in names},
    }
    return Config(sections, is_interpolated=False, section_order=list(sections))
