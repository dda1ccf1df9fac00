"""Small pipelines that are fitted to the labels alone, to show what those leave in doubt.

They depend on neither the student's settings nor the raw text. So a second student gets the same annotations, and
more text hardly changes the choice among the rest.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spacy.language import Language

from ...annotation import Kind
from ...config.load import load_training_settings
from ...config.pipeline import build_nlp
from ...config.tree import Section
from ...events import ignore
from ...inference.annotator import PipelineAnnotator
from . import quick_fit
from .inputs import Inputs
from .roles import Components, assign_roles

_SIZE = 2
_WIDTH = 96
_TOK2VEC = {
    "@architectures": "spacy.HashEmbedCNN.v2",
    **{"width": _WIDTH, "depth": 4, "embed_size": 5000, "window_size": 1, "maxout_pieces": 3},
    **{"subword_features": True, "pretrained_vectors": None},
}
_LISTENER = {"@architectures": "spacy.Tok2VecListener.v1", "width": _WIDTH}
_MIN_ACTION_FREQ = 5


def committee_config(nlp: Language, kinds: Mapping[str, Kind]) -> Section:
    """For these components of `nlp`."""
    components: Section = {"tok2vec": {"factory": "tok2vec", "model": _TOK2VEC}}
    for number, (name, kind) in enumerate(kinds.items()):
        default: Any = Language.get_factory_meta(kind.factory).default_config
        block = {"factory": kind.factory, "model": default["model"] | {"tok2vec": _LISTENER}}
        if kind.factory == "parser":
            block["min_action_freq"] = _MIN_ACTION_FREQ
        elif kind.spans_key:
            block |= {
                "spans_key": kind.spans_key,
                "suggester": nlp.config.interpolate()["components"][name]["suggester"],
            }
        components[f"{kind.factory}_{number}"] = block
    return {
        "nlp": {"lang": nlp.lang, "pipeline": list(components)},
        "components": components,
        "run": {"task": "pipeline"},
    }


def fit_committee(inputs: Inputs, config: Section, words: int) -> list[PipelineAnnotator]:
    """Each member trains on at most so many `words`, from a seed of its own."""
    settings = load_training_settings(config, {}, use_environment=False)[0]
    components = Components(build_nlp(settings.config), settings)
    names = components.learners
    own = replace(
        inputs,
        settings=settings,
        runtime=replace(inputs.runtime, emit=ignore),
        labels=replace(inputs.labels, augmenter=None),
        labelled=names,
        roles=assign_roles(components, names, has_raw_text=False, emit=ignore),
    )
    options = replace(inputs.inference, precision="auto")
    fits = (quick_fit.fit(own, own.labels.train, None, seed, max_words=words) for seed in range(_SIZE))
    return [PipelineAnnotator(nlp, options, components.needed_by(names)) for nlp in fits]
