"""The stage in which models annotate the raw text, a chunk at a time, with the chunks divided among the ranks."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice

from ....annotation.store import AnnotatedCorpus, AnnotatedText, decode_texts
from ....data.corpus import Span
from ....errors import InputError, PretrainError
from ....events import Notice
from ....stages import StageContext
from ....stages.chunks import Chunk, ChunkFile
from ..inputs import Inputs, annotation_budget
from ..results import Results
from .annotators import ChunkAnnotator, chunk_annotator
from .student import learns_slowly
from .tally import LabelTally

# It stops at this share of the run's time in any case, since loading and compiling count towards no stage.
_MAX_SHARE_OF_RUN = 0.87
_MAX_SHARE_WITH_PARSER = 0.8


def annotate(inputs: Inputs, results: Results, stage: StageContext) -> AnnotatedCorpus:
    """At least one chunk, and then as many as the limits on words and time allow."""
    annotator = chunk_annotator(inputs, results)
    comm, record = stage.runtime.comm, stage.record
    file = _chunk_file(annotator.key, stage)
    corpus_words = sum(part.n_words for part in annotator.corpus.train)
    max_words = annotator.raw.limit or annotation_budget(inputs.settings)
    planned = islice(annotator.raw.chunks(), record.n_chunks) if record.n_chunks else annotator.raw.chunks(max_words)
    # With the time that cached chunks once took, so that a second student leaves its time to training.
    seconds = 0.0
    words = cached_words = 0
    # With no labels to score it by, a person must judge the teacher.
    tally = LabelTally(annotator.corpus, is_on=bool(inputs.teacher) and not inputs.labels.valid)
    latest = _MAX_SHARE_WITH_PARSER if learns_slowly(inputs) else _MAX_SHARE_OF_RUN
    latest = min(latest, 1 - stage.reserved_share)

    def has_time() -> bool:
        is_in_time = seconds < stage.seconds and stage.elapsed < latest * stage.run_seconds
        return bool(record.n_chunks) or not words or is_in_time

    def decoded() -> Iterator[list[AnnotatedText]]:
        nonlocal seconds, words, cached_words
        for chunk, is_cached in _chunks(annotator, planned, file, has_time, stage):
            size = sum(map(len, texts := decode_texts(chunk.content)))
            seconds += chunk.seconds / comm.world_size
            words += size
            cached_words += size * is_cached
            stage.progress(max(words / min(corpus_words, max_words), seconds / stage.seconds))
            tally.add(texts)
            yield texts

    def found_by_teacher() -> int:
        return inputs.teacher.cached_words if inputs.teacher else 0

    found_before = found_by_teacher()
    with closing(annotator):
        annotated = AnnotatedCorpus.of(annotator.corpus, decoded(), _reader(file))
    # This is a barrier too: no rank reads a chunk before its machine has written them all.
    cached_words += sum(comm.all_gather_object(annotator.cached_words + found_by_teacher() - found_before))
    if inputs.teacher:
        inputs.teacher.finish()
        inputs.teacher.close()
    if not words:
        raise InputError("Nothing was annotated: the raw text has only white space, or the teacher gave no answer.")
    cached = f", {cached_words:,} of them from the cache" if cached_words else ""
    stage.finish(f"Annotated {words:,} of {corpus_words:,} words{cached}")
    if summary := tally.describe():
        stage.runtime.emit(Notice(summary))
    if record.n_chunks and 2 * words < min(corpus_words, max_words) and 2 * seconds < stage.seconds:
        stage.runtime.emit(Notice("A continued run keeps to its annotations. For more, add --overwrite"))
    record.n_chunks, record.keys[stage.name] = len(annotated.lengths), annotator.key
    record.summaries.setdefault(stage.name, {"words": words, "seconds": seconds, "cached_words": cached_words})
    return annotated


def stored_annotation(inputs: Inputs, stage: StageContext) -> AnnotatedCorpus:
    """The result that `annotate` has recorded."""
    if not (inputs.corpus and (key := stage.record.keys.get(stage.name))):
        raise InputError("The run has no annotations in the cache. If it made any, its own command restores them.")
    read = _reader(_chunk_file(key, stage))
    return AnnotatedCorpus.of(inputs.corpus, map(read, range(stage.record.n_chunks)), read)


def _chunk_file(key: str, stage: StageContext) -> ChunkFile:
    """That of this machine's first rank."""
    comm = stage.runtime.comm
    with stage.cache.locked_folder("annotations", key) as folder:
        path = folder / "texts.chunks"
    return ChunkFile(comm.all_gather_object(path)[comm.local_main_rank])


def _chunks(
    annotator: ChunkAnnotator,
    planned: Iterator[list[Span]],
    file: ChunkFile,
    has_time: Callable[[], bool],
    stage: StageContext,
) -> Iterator[tuple[Chunk, bool]]:
    """Collective: each chunk, and whether it was cached. Rank 0's cache decides that, and each machine keeps a copy."""
    comm = stage.runtime.comm
    numbered = enumerate(planned)
    while group := list(islice(numbered, comm.world_size)):
        stored, may_annotate = comm.run_on_main(lambda: ([file.read(number) for number, _ in group], has_time()))
        own = None
        if may_annotate and comm.rank < len(group) and stored[comm.rank] is None:
            own = annotator.annotate(group[comm.rank][1])
        for (number, _), old, new in zip(group, stored, comm.all_gather_object(own), strict=False):
            if (chunk := old or new) is None:
                return
            if comm.is_local_main and (new or (not comm.is_main and file.read(number) != chunk)):
                with stage.cache.locked_folder("annotations", annotator.key):
                    file.write(number, chunk)
            yield chunk, old is not None


def _reader(file: ChunkFile) -> Callable[[int], list[AnnotatedText]]:
    def read(number: int) -> list[AnnotatedText]:
        if (chunk := file.read(number)) is None:
            raise PretrainError(
                f"The annotations in {file.path.parent} were removed or damaged.\n"
                "Run the run's own command again to make them anew, and to continue."
            )
        return decode_texts(chunk.content)

    return read
