"""`apply`: annotate a file of texts with a model, and write each record with its answer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, TypedDict

from spacy.tokens import Doc
from threadpoolctl import threadpool_limits

from ..config.functions import import_code
from ..config.overrides import apply_overrides
from ..config.schema import RunSettings, validate
from ..data.read_stats import ReadStats, strict_error
from ..data.readers import check_encoding
from ..data.readers.prose import without_extra_sheets
from ..data.readers.records import BadLine, Source
from ..data.readers.rows import Row, read_rows
from ..data.readers.sources import find_sources
from ..engines.device import use_device
from ..errors import ConfigError
from ..events import Emit, RunWarning, StageFinished, StageProgress, ignore
from ..inference.annotator import bounded_vocab
from ..inference.tokenising import make_doc
from ..labels.listing import Listing, listed_labels
from ..labels.output.answered import AnswerEncoder
from ..labels.output.files import Output
from ..teachers import open_model
from ..teachers.models.base import Model
from ..utils import clock
from ..utils.process_pool import map_in_workers
from ..utils.processes import available_cpus

_SETTINGS = ("text_field", "encoding", "strict", "threads", "precision", "engine", "cache_dir", "teacher")
# A worker's share at a time. Its caches of words last for a few dozen of these.
_BATCH_CHARACTERS = 250_000
# For a model that runs in this process, so that the progress bar moves.
_SLOW_BATCH_CHARACTERS = 40_000
# What a record costs besides its text.
_RECORD_CHARACTERS = 30


class Application(TypedDict):
    # The records that were written, and those of them whose texts could not be read.
    texts: int
    skipped: int
    words: int
    seconds: float
    # The names of the components that ran on the fused engine, and of those that ran through spaCy.
    fused: list[str]
    unfused: list[str]


@dataclass(frozen=True, kw_only=True)
class ApplyOptions:
    model: str
    texts: Sequence[str]
    output: Output
    overwrite: bool
    lang: str | None
    pipeline: str | Sequence[str] | None
    labels: Listing | None
    overrides: Mapping[str, Any]
    code_paths: Sequence[Path]
    gpu_id: int


def apply(options: ApplyOptions, emit: Emit) -> Application:
    started_at = clock.now()
    run = _settings(options.overrides)
    if options.labels is not None:
        run = run.model_copy(update=listed_labels(options.labels, run.encoding))
    options.output.check(overwrite=options.overwrite)
    with ExitStack() as resources:
        scratch = Path(resources.enter_context(TemporaryDirectory()))
        sources = find_sources(options.texts, emit, lambda: scratch, noun="file of texts")
        sources = [replace(each, encoding=run.encoding, text_field=run.text_field) for each in sources]
        sources = without_extra_sheets(sources, emit)
        rows = _Rows(sources, run)
        threads = run.threads or available_cpus()
        resources.enter_context(use_device(options.gpu_id, None))
        task = _AnnotateBatch(options, run, threads)
        model = task.model = resources.enter_context(closing(task.open(emit)))
        task.encoder.check(emit)
        model.preview(task.docs(batch) for batch in _Rows(sources, run).batches(_SLOW_BATCH_CHARACTERS))
        if model.forks:
            resources.enter_context(threadpool_limits(1))
            results = map_in_workers(
                task, rows.batches(_BATCH_CHARACTERS), threads, lambda: _AnnotateBatch(options, run, 1)
            )
        else:
            results = ((batch, task(batch)) for batch in rows.batches(_SLOW_BATCH_CHARACTERS))
        words = 0

        def encoded() -> Iterator[bytes]:
            nonlocal words
            for batch, (count, content) in results:
                words += count
                emit(StageProgress(title="Annotating", done=batch.done, run_seconds_left=None))
                yield content
            model.finish()

        with closing(results):
            options.output.write(encoded())
    seconds = clock.now() - started_at
    emit(StageFinished(f"Wrote {options.output.path}: {rows.count:,} texts of {words:,} words, in {seconds:.1f} s"))
    for message in rows.stats.describe_bad_lines(rows.names):
        emit(RunWarning(f"No answer for {message}"))
    return Application(
        texts=rows.count,
        skipped=rows.n_bad,
        words=words,
        seconds=seconds,
        fused=list(model.fused),
        unfused=list(model.unfused),
    )


def _settings(overrides: Mapping[str, Any]) -> RunSettings:
    given: dict[str, Any] = {"run": {}}
    for name in overrides:
        section, _, key = name.replace("-", "_").partition(".")
        if section != "run" or key.partition(".")[0] not in _SETTINGS:
            raise ConfigError(f"{name} is no setting of apply, which has run.{', run.'.join(_SETTINGS)}.")
    apply_overrides(given, overrides)
    run = validate(RunSettings, given["run"], "run")
    check_encoding(run.encoding)
    return run


@dataclass
class _Batch:
    rows: list[Row]
    # The share of the files that had been read by its end.
    done: float


class _Rows:
    def __init__(self, sources: Sequence[Source], run: RunSettings) -> None:
        self.names = [source.name for source in sources]
        self.stats = ReadStats()
        self.count = self.n_bad = 0
        self._sources = sources
        self._is_strict = run.strict
        self._size = max(1, sum(source.size for source in sources))
        self._position = lambda: 0

    def batches(self, characters: int) -> Iterator[_Batch]:
        rows: list[Row] = []
        size = 0
        for row in self._read():
            rows.append(row)
            size += _RECORD_CHARACTERS + (0 if isinstance(row.record, BadLine) else len(row.record))
            if size >= characters:
                self._check()
                yield _Batch(rows, min(1, self._position() / self._size))
                rows, size = [], 0
        self._check()
        if rows:
            yield _Batch(rows, 1)

    def _read(self) -> Iterator[Row]:
        def track(offset: int, size: int, file: IO[bytes]) -> None:
            self._position = lambda: offset + (size if file.closed else file.tell())

        offsets = accumulate((source.size for source in self._sources), initial=0)
        for index, (source, offset) in enumerate(zip(self._sources, offsets, strict=False)):
            for row in read_rows(replace(source, on_open=partial(track, offset, source.size))):
                self.count += 1
                if isinstance(row.record, BadLine):
                    bad = replace(row.record, file_index=index)
                    if self._is_strict:
                        raise strict_error(bad, self.names)
                    self.stats.add_bad_line(bad)
                    self.n_bad += 1
                else:
                    self.stats.texts += 1
                yield row

    def _check(self) -> None:
        self.stats.check(self.names, ", ".join(self.names[:3]), 0)


@dataclass
class _AnnotateBatch:
    """A forked worker inherits the model. A spawned one opens it."""

    options: ApplyOptions
    run: RunSettings
    threads: int

    def open(self, emit: Emit) -> Model:
        options = self.options
        for path in options.code_paths:
            import_code(path)
        names = options.pipeline.replace(",", " ").split() if isinstance(options.pipeline, str) else options.pipeline
        return open_model(
            options.model,
            self.run,
            lang=options.lang,
            pipeline=names,
            threads=self.threads,
            gpu_id=options.gpu_id,
            emit=emit,
        )

    @cached_property
    def model(self) -> Model:
        return self.open(ignore)

    @cached_property
    def encoder(self) -> AnswerEncoder:
        return AnswerEncoder(self.options.output, self.model.outputs)

    def docs(self, batch: _Batch) -> list[Doc]:
        return [make_doc(self.model.nlp, "" if isinstance(row.record, BadLine) else row.record) for row in batch.rows]

    def __call__(self, batch: _Batch) -> tuple[int, bytes]:
        """Its number of words, and its part of the output."""
        nlp = self.model.nlp
        with ExitStack() as zone:
            # A worker is replaced before its vocab grows large.
            if not self.model.forks:
                zone.enter_context(bounded_vocab(nlp.vocab))
            docs = self.model.annotate(self.docs(batch))
            return sum(map(len, docs)), self.encoder.encode(batch.rows, docs)
