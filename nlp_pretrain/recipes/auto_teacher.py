"""`--teacher auto`: an encoder for the language and the task."""

from collections.abc import Sequence

from spacy.tokens import Doc

from ..annotation import Kind
from ..config.schema import RunSettings
from ..events import Emit, Notice
from ..teachers.encoder import needs_extra
from ..utils.processes import available_cpus
from .teachers import has_extra

# For English, and for any other language.
_ENCODERS = ("FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base")
_SENTENCE_ENCODERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)


def sentence_encoder_for(lang: str) -> str:
    return _SENTENCE_ENCODERS[lang != "en"]


def choose_teacher(lang: str, kinds: Sequence[Kind], docs: Sequence[Doc], emit: Emit) -> str:
    """A sentence encoder knows a text's topic, and a masked language model its tone. The labels say which counts."""
    encoder, sentence_encoder = _ENCODERS[lang != "en"], sentence_encoder_for(lang)
    if not (docs and kinds and all(kind.is_classifier for kind in kinds)):
        chosen = encoder
    elif not has_extra():
        chosen = sentence_encoder
    else:
        emit(Notice(f"Trying {sentence_encoder} and {encoder} on the labels."))
        with needs_extra():
            from ..teachers.frozen.classifier import FrozenClassifier, first_as_good
        names = [sentence_encoder, encoder]
        runs = (RunSettings.model_validate({"teacher": {"model": name}}) for name in names)
        models = (FrozenClassifier.of(run, kinds, is_cached=False, gpu_id=-1, threads=available_cpus()) for run in runs)
        # The first is several times as fast.
        chosen = names[first_as_good([model.try_out(docs) for model in models])]
    emit(Notice(f"Teacher: {chosen}."))
    return chosen
