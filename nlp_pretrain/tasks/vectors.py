"""`run.vectors`: static vectors that the run makes for itself, before its pipeline is built."""

import io
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import spacy
from spacy.strings import get_string_id
from spacy.util import get_model_meta
from spacy.vectors import Vectors

from ..checkpoint.exporter import ORIGIN_KEY, read_origin
from ..checkpoint.manager import PreviousRun
from ..config.handoff import VECTORS
from ..config.load import Settings
from ..config.pipeline import build_nlp, require_vectors
from ..config.trained import Origin, is_chat_model, is_trained_pipeline, load_trained_pipeline, pipeline_origin
from ..config.tree import function_calls
from ..data.cache import Cache
from ..data.corpus import Corpus
from ..errors import ConfigError, InputError, needs_transformers
from ..events import StageFinished
from ..stages import Stage, StageContext, StageOutput, StageRunner
from ..training.task import Runtime
from ..utils.files import replacing_folder
from ..utils.processes import available_cpus
from .corpora import read_on_each_machine

# Raise it when the same model and text would give other vectors.
_VERSION = 1
_NAME = "nlp_pretrain_vectors"
_BLOCK_TEXTS = 4096
# A classifier gains from more of each word's meaning, and other components from more words.
_WIDTH = 128
_CLASSIFIER_WIDTH = 256


@dataclass(frozen=True)
class Prepared:
    """With `initialize.vectors` set, if the run has made any."""

    settings: Settings
    # The corpora's folders in the cache, if making the vectors has read them.
    tokenized: Mapping[str, Path] | None = None
    # A pipeline with only the vectors.
    vectors: Path | None = None
    # Whether they are the ones in the run's folder.
    is_stored: bool = False

    def keep(self, output_dir: Path) -> None:
        """Copy the vectors to the run's folder, where `train.cfg` names them, and a continued run finds them."""
        if self.vectors and not self.is_stored:
            with replacing_folder(output_dir / VECTORS) as folder:
                shutil.copytree(self.vectors, folder, dirs_exist_ok=True)


@contextmanager
def with_vectors(
    settings: Settings, runtime: Runtime, previous: PreviousRun, output_dir: Path | None
) -> Iterator[Prepared]:
    """Collective."""
    if not (source := _source(settings)):
        yield Prepared(settings)
        return
    comm, lang = runtime.comm, settings.config["nlp"]["lang"]
    if output_dir:
        comm.run_on_main(lambda: _check_folder(output_dir / VECTORS))
    own = output_dir / VECTORS if output_dir and previous.has_vectors else None
    # Made again on another processor, they would differ in rounding, and so be another run's.
    stored = comm.run_on_main(lambda: _pack(own) if own and is_trained_pipeline(str(own)) else None)
    is_stored, tokenized = stored is not None, None
    with closing(Cache(settings.run.cache_dir, runtime.emit)) as cache, tempfile.TemporaryDirectory() as scratch:
        if stored is None and is_trained_pipeline(source):
            stored = comm.run_on_main(lambda: _of_pipeline(source, lang))
        elif stored is None:
            corpus = _read(settings, runtime, cache, previous)
            tokenized = corpus.folders if corpus else None
            stage = Stage("vectors", None, 1.0, lambda context: _of_model(source, lang, corpus, context))
            stored = StageRunner(settings, runtime, cache, {}).run(stage)
        folder = _unpack(stored, Path(scratch))
        yield Prepared(settings.with_vectors(folder), tokenized, folder, is_stored)


def vectors_origin(settings: Settings) -> Origin | None:
    """The model or pipeline that the run's word vectors come from, whether it made them or the config names them."""
    if not (name := settings.config["initialize"]["vectors"]):
        return None
    return _origin(str(name))


def _origin(name: str) -> Origin:
    """A pipeline that we wrote has its vectors from elsewhere."""
    return (read_origin(Path(name)) or {}).get("vectors") or pipeline_origin(name)


def _source(settings: Settings) -> str | None:
    if (name := settings.run.vectors) in (None, "none"):
        return None
    if settings.run.task == "transformer" or settings.config["initialize"]["vectors"]:
        other = (
            "a transformer has no use for" if settings.run.task == "transformer" else "initialize.vectors names other"
        )
        raise ConfigError(f"run.vectors is set, but {other} vectors. Remove one of the two.")
    if name != "teacher":
        return name
    objectives = (block for _, block in function_calls(settings.objective, "objective"))
    teachers = (block["model"] for block in objectives if block.get("@architectures") == "nlp_pretrain.Teacher.v1")
    if not (teacher := settings.run.teacher.model or next(teachers, None)):
        raise ConfigError('run.vectors = "teacher", but the run has no teacher. Name a model in its place.')
    if is_chat_model(teacher) or os.path.isfile(teacher):  # noqa: PTH113
        raise ConfigError(f'run.vectors = "teacher", but {teacher} has none. Name a Hugging Face model in its place.')
    return teacher


def _check_folder(folder: Path) -> None:
    with suppress(OSError, ValueError):
        if not os.path.lexists(folder) or get_model_meta(folder)["name"] == _NAME:
            return
    raise InputError(f"The run would replace {folder}, which it did not write. Move that, or use another folder.")


def _read(settings: Settings, runtime: Runtime, cache: Cache, previous: PreviousRun) -> Corpus | None:
    if settings.run.task == "pipeline" and not settings.reader.get("path", True):
        return None
    threads = settings.run.threads or available_cpus()
    return read_on_each_machine(settings, build_nlp(settings.config), runtime, cache, previous.corpora, threads)


def _of_pipeline(name: str, lang: str) -> bytes:
    vocab = load_trained_pipeline(name).vocab
    require_vectors(vocab, f"run.vectors takes them from {name}")
    return _saved(vocab.vectors, lang, _origin(name))


def _of_model(name: str, lang: str, corpus: Corpus | None, stage: StageContext) -> bytes:
    with needs_transformers("Making vectors from a Hugging Face model", "teacher"):
        from ..huggingface.embeddings import Embeddings, WordCounts
        from ..huggingface.origin import describe_origin
    model = Embeddings(name)
    origin = describe_origin(name, model.weights_digest)
    factories = {block.get("factory") for block in stage.settings.config["components"].values()} - {"tok2vec"}
    width = _CLASSIFIER_WIDTH if factories and factories <= {"textcat", "textcat_multilabel"} else _WIDTH

    def build(folder: Path) -> StageOutput | None:
        if not stage.runtime.comm.is_main:
            return None
        words, rows = model.word_vectors(WordCounts(*_count_words(corpus, lowers=model.is_uncased)), width)
        # With keys in place of words, so that no string is saved.
        keys = list(map(get_string_id, words))
        vectors = Vectors(
            data=rows, keys=keys, name="nlp_pretrain.vectors", attr="LOWER" if model.is_uncased else "ORTH"
        )
        return StageOutput(content=_saved(vectors, lang, origin), words=len(words))

    texts = [part.provenance.token_digest for part in corpus.train] if corpus else []
    output = stage.cached([_VERSION, model.fingerprint, origin, lang, width, texts], None, build)
    stage.runtime.emit(StageFinished(f"Made vectors for {output.words:,} words from {name}"))
    return output.content


def _count_words(corpus: Corpus | None, *, lowers: bool) -> tuple[Counter[str], Counter[str]]:
    """How often each form occurs, and in how many texts."""
    if corpus is None:
        return Counter(), Counter()
    numbers: dict[str, int] = {}
    texts = (text for words in corpus.lexicon.blocks() for text in corpus.lexicon.strings(words)[0])
    form_of = np.array([numbers.setdefault(text.lower() if lowers else text, len(numbers)) for text in texts])
    n_texts = np.zeros(len(numbers), np.int64)
    for part in corpus.train:
        for first in range(0, len(part), _BLOCK_TEXTS):
            starts = part.starts[first : first + _BLOCK_TEXTS + 1]
            forms = form_of[part.read(slice(starts[0], starts[-1])) >> 1]
            pairs = np.unique(np.repeat(np.arange(len(starts) - 1), np.diff(starts)) * len(numbers) + forms)
            n_texts += np.bincount(pairs % len(numbers), minlength=len(numbers))
    n_tokens = np.bincount(form_of, corpus.counts, len(numbers)).astype(np.int64)
    tokens, in_texts = (
        Counter({form: n for form, n in zip(numbers, each.tolist(), strict=True) if n}) for each in (n_tokens, n_texts)
    )
    return tokens, in_texts


def _saved(vectors: Vectors, lang: str, origin: Origin) -> bytes:
    """As a pipeline that has nothing else. It needs the run's language, but not the packages of its tokenizer."""
    nlp = spacy.blank(lang, config={"nlp": {"tokenizer": {"@tokenizers": "spacy.Tokenizer.v1"}}})
    nlp.vocab.vectors = vectors
    nlp.meta.update({"name": _NAME, ORIGIN_KEY: {"vectors": origin}})
    with tempfile.TemporaryDirectory() as scratch:
        nlp.to_disk(scratch)
        return _pack(Path(scratch))


def _pack(folder: Path) -> bytes:
    with ZipFile(content := io.BytesIO(), "w") as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
    return content.getvalue()


def _unpack(content: bytes, folder: Path) -> Path:
    ZipFile(io.BytesIO(content)).extractall(folder)
    return folder
