"""`suggest`: write the raw texts that are most worth labelling, or the labels that are most likely wrong."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from ..annotation import Kind, kind_of
from ..annotation.docs import plain_copy
from ..config.functions import import_code
from ..config.tree import function_calls
from ..config.upgrade import OUR_READER, translate_reader
from ..data.readers import create_text_files
from ..data.readers.prose import prose_sources, with_own_text_field
from ..data.readers.records import Source
from ..data.readers.sources import find_sources
from ..data.tokenising.chunks import enlarge_cache
from ..errors import ConfigError, InputError, PretrainError
from ..events import Emit, Notice, RunWarning, StageFinished, StageProgress, ignore
from ..inference.annotator import PipelineAnnotator
from ..inference.pipeline import InferenceOptions
from ..labels import read_labels
from ..labels.holdout import text_key
from ..labels.output.answered import AnswerEncoder
from ..labels.output.doubted import encode_doubted
from ..labels.output.files import Output
from ..labels.output.predictions import Outputs
from ..scoring.categories import classifiers_of
from ..suggestions import categories, pool, tokens
from ..suggestions.categories import Doubt
from ..tasks.pipeline import quick_fit, standalone
from ..tasks.pipeline.inputs import Inputs
from ..tasks.pipeline.labels import label_paths
from ..tasks.pipeline.training.fused import expected_engine
from ..teachers import encoder_features
from ..teachers.lexical.features import Rows
from .stored_run import StoredRun, open_run

# The size of the sample that is chosen from, for classifiers alone and otherwise. It grows with the count.
_CLASSIFIED_CHARACTERS, _ANNOTATED_CHARACTERS = 6_000_000, 1_500_000
_CHARACTERS_PER_TEXT = 3000
_COMMITTEE = 2
# What all of the quick fits together train on, by their engine. A parser's words take three times as long.
_COMMITTEE_WORDS = {"fused": 900_000, "generic": 100_000}
_FOLD_WORDS = {"fused": 3_000_000, "generic": 400_000}
_SENTENCE_LENGTHS = (15, 25, 40)


class Suggestion(TypedDict):
    # How many texts were written, and how many they were chosen from.
    texts: int
    candidates: int


@dataclass(frozen=True, kw_only=True)
class SuggestOptions:
    folder: Path
    output: Output
    overwrite: bool
    count: int
    texts: Sequence[str]
    mistakes: bool
    overrides: Mapping[str, Any]
    code_paths: Sequence[Path]


def suggest(options: SuggestOptions, emit: Emit) -> Suggestion:
    if options.count < 1:
        raise ConfigError(f"-n {options.count}: it must be 1 or more.")
    if options.mistakes and options.texts:
        raise ConfigError(
            "--mistakes looks at the run's labels, so it takes no --texts. For others, set --paths.train."
        )
    options.output.check(overwrite=options.overwrite)
    for path in options.code_paths:
        import_code(path)
    stored = open_run(options.folder, options.overrides)
    enlarge_cache(nlp := stored.pipeline())
    kinds = {name: kind.narrowed_to(pipe) for name, pipe in nlp.pipeline if (kind := kind_of(pipe))}
    with ExitStack() as resources:
        inputs = resources.enter_context(standalone.inputs_without_teacher(stored.settings))
        scratch = Path(resources.enter_context(TemporaryDirectory()))
        session = _Session(options, stored, nlp, kinds, inputs, emit)
        result, content = session.mistakes() if options.mistakes else session.next_texts(scratch)
    options.output.write([content] if result["texts"] or options.output.is_table else [])
    noun = "labelled texts that are most likely wrong" if options.mistakes else "texts that are most worth labelling"
    emit(StageFinished(f"Wrote {options.output.path}: the {result['texts']:,} {noun}, of {result['candidates']:,}"))
    given = "".join(f"--train {path} " for path in label_paths(stored.settings)[0])
    emit(Notice(f"Correct its labels, and give it to init after the others: {given}--train {options.output.path}"))
    return result


@dataclass(frozen=True)
class _Session:
    options: SuggestOptions
    stored: StoredRun
    nlp: Language
    kinds: dict[str, Kind]
    inputs: Inputs
    emit: Emit

    def next_texts(self, scratch: Path) -> tuple[Suggestion, bytes]:
        count = self.options.count
        encoder = AnswerEncoder(self.options.output, Outputs.of(self.nlp), is_marked=False)
        encoder.check(ignore)
        if not self.kinds:
            raise InputError("suggest can't tell what this pipeline is unsure of: it has no stock trained component.")
        on_tokens = [name for name, kind in self.kinds.items() if not kind.is_classifier]
        labels = self.inputs.labels
        references = [example.reference for example in (*labels.train, *labels.valid)]
        sample = self._sample(references, scratch, on_tokens)
        docs = self._annotate(self.nlp, sample.docs)
        rankings = []
        if classifiers := list(classifiers_of(self.nlp).values()):
            rankings.append(categories.worth_labelling(docs, classifiers, count))
        if on_tokens:
            versions = [docs, *self._committee(on_tokens, sample.docs)]
            kinds = [self.kinds[name] for name in on_tokens if len(versions) == 1 or name in self.inputs.labelled]
            rankings.append(tokens.worth_labelling(versions, references, kinds, count))
        chosen = list(dict.fromkeys(index for index in chain(*zip_longest(*rankings)) if index is not None))[:count]
        content = encoder.encode([sample.rows[index] for index in chosen], [docs[index] for index in chosen])
        return Suggestion(texts=len(chosen), candidates=len(docs)), content

    def mistakes(self) -> tuple[Suggestion, bytes]:
        inputs, output = self.inputs, self.options.output
        if output.takes_docs:
            raise ConfigError(f"{output.suffix} can't hold two answers for a text. Write .jsonl or .csv.")
        names = [name for name in inputs.labelled if name in self.kinds and self.kinds[name].has_chosen_labels]
        if not (paths := label_paths(self.stored.settings)[0]) or not names:
            raise InputError("--mistakes needs a run whose --train has categories, entities or spans.")
        found = read_labels(
            paths, None, inputs.nlp, self.stored.run, ignore, kinds=list(self.kinds.values()), dev_splits=()
        )
        docs = found.train
        doubts: list[Doubt] = []
        if classifiers := [each for name, each in classifiers_of(self.nlp).items() if name in names]:
            encoded = self._encoded(docs, [self.kinds[name] for name in names if self.kinds[name].is_classifier])
            doubts += (doubt for each in classifiers for doubt in categories.doubts(docs, each, encoded))
        for name in (name for name in names if not self.kinds[name].is_classifier):
            examples = [Example(plain_copy(doc), doc) for doc in docs]
            words = _FOLD_WORDS[self._engine] // (tokens.FOLDS * tokens.REPEATS)
            doubts += tokens.doubts(examples, self.kinds[name], self._fitter([name], words), self._progress)
        by_text: dict[int, Doubt] = {}
        for doubt in sorted(doubts, key=lambda doubt: -doubt.suspicion):
            by_text.setdefault(doubt.text, doubt)
        chosen = list(by_text.values())[: self.options.count]
        rows = [(doubt.text, found.places[doubt.text], doubt.suspicion, doubt.answer) for doubt in chosen]
        return Suggestion(texts=len(chosen), candidates=len(docs)), encode_doubted(output, docs, inputs.nlp, rows)

    @property
    def _engine(self) -> str:
        inputs = self.inputs
        return expected_engine(inputs.components, inputs.labels, inputs.tok2vec, inputs.settings)

    def _sample(self, references: Sequence[Doc], scratch: Path, on_tokens: Sequence[str]) -> pool.Pool:
        labelled = {text_key(doc.text) for doc in references}
        characters = _ANNOTATED_CHARACTERS if on_tokens else _CLASSIFIED_CHARACTERS
        characters = max(characters, _CHARACTERS_PER_TEXT * self.options.count)
        keys = {"label", "spans", (self.stored.run.label_field or "label").casefold()}
        rows = pool.sample_rows(self._sources(scratch), labelled, keys, characters, self.emit)
        lengths: Sequence[int] = ()
        # A part of a text may lack what gives the whole its category.
        if len(on_tokens) == len(self.kinds):
            own = [len(doc) for doc in references]
            lengths = (
                np.quantile(own, np.linspace(0.1, 1, 10)).clip(1).astype(int).tolist() if own else _SENTENCE_LENGTHS
            )
        if not (sample := pool.tokenised(rows, self.nlp, lengths, labelled)).docs:
            raise InputError("The raw text has no text without a label. Give others with --texts.")
        return sample

    def _sources(self, scratch: Path) -> list[Source]:
        run = self.stored.run
        patterns = list(self.options.texts)
        for _, block in function_calls(self.stored.settings.reader, "") if not patterns else ():
            if (reader := translate_reader(block)).get("@readers") == OUR_READER:
                patterns += create_text_files(reader.get("path")).patterns
        if not patterns:
            raise ConfigError("The run read no file of raw text. Name the texts to choose from with --texts.")
        sources = find_sources(patterns, self.emit, lambda: scratch, noun="file of texts")
        sources = [replace(each, encoding=run.encoding, text_field=run.text_field) for each in sources]
        return prose_sources(list(map(with_own_text_field, sources)), self.emit)

    def _committee(self, names: Sequence[str], docs: Sequence[Doc]) -> Iterator[list[Doc]]:
        """Fits to the labels alone. Where they differ from the pipeline, it has only a model's word for its answer."""
        if not (labelled := [name for name in names if name in self.inputs.labelled]):
            return
        slowness = 3 if any(self.kinds[name].factory == "parser" for name in labelled) else 1
        fit = self._fitter(labelled, _COMMITTEE_WORDS[self._engine] // (_COMMITTEE * slowness))
        for seed in range(_COMMITTEE):
            self._progress(seed / _COMMITTEE)
            yield fit([*self.inputs.labels.train, *self.inputs.labels.valid], seed)(docs)

    def _fitter(self, names: Sequence[str], words: int) -> tokens.Fit:
        # The student's own tok2vec has learned the labels that are to be judged.
        weights = standalone.stored_pretraining(self.stored.folder, self.inputs)

        def fit(examples: Sequence[Example], seed: int) -> Any:
            nlp = quick_fit.fit(self.inputs, examples, weights, seed, components=names, max_words=words)
            return lambda docs: self._annotate(nlp, docs, self.inputs.components.needed_by(names))

        return fit

    def _annotate(self, nlp: Language, docs: Sequence[Doc], names: Sequence[str] | None = None) -> list[Doc]:
        options = InferenceOptions(engine=self.inputs.inference.engine, threads=self.inputs.inference.threads)
        return PipelineAnnotator(nlp, options, names or nlp.pipe_names).annotate(docs)

    def _encoded(self, docs: Sequence[Doc], kinds: Sequence[Kind]) -> Rows | None:
        try:
            return encoder_features(self.stored.run, docs, kinds, self.inputs.inference.threads)
        except PretrainError as error:
            self.emit(RunWarning(f"The texts are judged by their words alone, without the teacher. {error}"))
            return None

    def _progress(self, done: float) -> None:
        self.emit(StageProgress(title="Fitting to the labels", done=done, run_seconds_left=None))
