"""What the user could use in place of the run's result."""

from collections.abc import Iterator, Mapping

from thinc.api import Config

from ..checkpoint.folder import PIPELINE as PIPELINE_FOLDER
from ..checkpoint.folder import RunFolder
from ..config.components import bag_of_words_length
from ..config.load import Settings
from ..config.trained import is_trained_pipeline, load_trained_pipeline
from ..config.tree import function_calls, lookup
from ..errors import ConfigError, PretrainError
from ..events import Emit, RunWarning
from ..scoring import Findings
from ..tasks.pipeline.standalone import fine_tuned_teacher
from .dev_set import DevSet
from .finetune import spacy_errors
from .results import PIPELINE, SOURCE, TEACHER, Measurement

# What `spacy init config` writes for a classifier by default, but for its length.
_BAG_OF_WORDS = {"@architectures": "spacy.TextCatBOW.v3", "ngram_size": 1, "no_output_layer": False}
_VECTOR_SWITCHES = ("include_static_vectors", "pretrained_vectors")


def bag_of_words_config(config: Config, n_classes: int) -> Config | None:
    """With each new classifier a bag of words, if there is one that is not already."""
    components = config["components"]
    names = [
        name
        for name in config["nlp"]["pipeline"]
        if components[name].get("factory") in ("textcat", "textcat_multilabel")
        and "TextCatBOW" not in str(lookup(components[name], "model.@architectures"))
    ]
    if not names:
        return None
    config = config.interpolate()
    components = config["components"]
    for name in names:
        components[name]["model"] = _BAG_OF_WORDS | {
            "exclusive_classes": components[name]["factory"] == "textcat",
            "length": bag_of_words_length(n_classes),
        }
    if "Listener" not in str(components) and not any("source" in block for block in components.values()):
        # It would only add to the size and the time.
        unused = [name for name, block in components.items() if block.get("factory") == "tok2vec"]
        config["components"] = {name: block for name, block in components.items() if name not in unused}
        config["nlp"]["pipeline"] = [name for name in config["nlp"]["pipeline"] if name not in unused]
        config["pretraining"] = {}
    return config


def static_vectors_config(config: Config, vectors: str | None) -> Config | None:
    """With these vectors, or else the config's own, as a feature of each tok2vec. None if they are one already."""
    config = config.interpolate()
    own = config["initialize"]["vectors"]
    if not (name := vectors or own):
        return None
    blocks = [block for _, block in function_calls(config["components"], "components")]
    switches = [(block, key) for block in blocks for key in _VECTOR_SWITCHES if key in block]
    if vectors and not switches:
        raise ConfigError("--vectors: no layer in the config has a setting for static vectors.")
    if all(block[key] for block, key in switches) and (name == own or not switches):
        return None
    for block, key in switches:
        block[key] = True
    config["initialize"]["vectors"] = name
    return config


def measure_trained(
    folder: RunFolder, run: Settings, dev: DevSet, gpu_id: int, emit: Emit
) -> Iterator[tuple[str, Measurement]]:
    """The pipelines that the run started from, learned from and left. One that is gone is named, and left out."""
    sources = sorted({str(block["source"]) for block in run.config["components"].values() if "source" in block})
    names = {SOURCE if len(sources) == 1 else f"{SOURCE} {number}": name for number, name in enumerate(sources, 1)}
    if run.run.teacher.model:
        names[TEACHER] = run.run.teacher.model
    if run.run.task == "pipeline":
        names[PIPELINE] = str(folder.path / PIPELINE_FOLDER)
    for key, name in names.items():
        try:
            with spacy_errors():
                if key == TEACHER and not is_trained_pipeline(name):
                    measurement = _measure_encoder(folder, run, dev, gpu_id)
                else:
                    measurement = dev.measure(load_trained_pipeline(name), has_own_tokenizer=key != PIPELINE)
        except PretrainError as error:
            emit(RunWarning(f"There is no row for the {key}. {error}"))
        else:
            yield key, measurement


def source_findings(measurements: Mapping[str, Measurement]) -> Findings | None:
    """What the source pipelines among `measure_trained`'s rows predict, of labels that aren't scored."""
    sources = [each.unscored for key, each in measurements.items() if key.startswith(SOURCE)]
    labels = {label for each in sources for label in each}
    return {label: set().union(*(each.get(label, ()) for each in sources)) for label in labels} if sources else None


def _measure_encoder(folder: RunFolder, run: Settings, dev: DevSet, gpu_id: int) -> Measurement:
    with fine_tuned_teacher(folder, run, gpu_id) as teacher:
        docs = teacher.annotate([example.predicted for example in dev.examples])
        return dev.measure_docs(docs, size=teacher.size, words_per_second=dev.speed(teacher.annotate))
