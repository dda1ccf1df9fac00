"""Parts of a pipeline run for use outside one: a stored run's inputs, teacher and annotations."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ...annotation.store import AnnotatedCorpus
from ...checkpoint.folder import RunFolder
from ...checkpoint.manager import PreviousRun
from ...checkpoint.schema import RunIdentity
from ...config.load import Settings
from ...distributed.communicator import Communicator
from ...errors import InputError
from ...events import ignore
from ...stages import Stage, StageContext, StageRunner
from ...stages.context import find_output
from ...stages.record import Record
from ...teachers import Teacher
from ...training.task import Runtime
from ...utils import clock
from . import inputs as run_inputs
from .inputs import Inputs
from .stages.annotation import stored_annotation


def open_inputs(
    settings: Settings, gpu_id: int, identity: RunIdentity | None = None, *, reads_text: bool = False
) -> AbstractContextManager[Inputs]:
    """On one thread. `identity` is that of the stored run whose inputs they are."""
    runtime = Runtime(comm=Communicator(), gpu_id=gpu_id, started_at=clock.now(), emit=ignore)
    previous = PreviousRun(identity.corpora, stages=identity.stages) if identity else PreviousRun()
    return run_inputs.open_inputs(settings.with_run(threads=1), runtime, previous, reads_text=reads_text)


def inputs_without_teacher(settings: Settings) -> AbstractContextManager[Inputs]:
    """On the run's own threads, for fits to the labels."""
    runtime = Runtime(comm=Communicator(), gpu_id=-1, started_at=clock.now(), emit=ignore)
    return run_inputs.open_inputs(settings, runtime, PreviousRun(), reads_text=False, opens_teacher=False)


@contextmanager
def stored_teacher(folder: RunFolder, settings: Settings, gpu_id: int) -> Iterator[Teacher]:
    """The run's teacher as it annotated. One that was fitted gets its weights from the cache."""
    identity = _identity(folder)
    with open_inputs(settings, gpu_id, identity) as inputs:
        assert inputs.teacher
        teacher = inputs.teacher
        if teacher.fingerprint != identity.teacher_digest or identity.teacher_setup not in (None, teacher.setup):
            raise InputError("The model or the labels that it was fine-tuned on have changed since the run.")

        def restore(stage: StageContext) -> None:
            if teacher.fit_title and not stage.has_result(stage.name):
                raise InputError(
                    "Its fine-tuned weights are no longer in the cache. The run's own command restores them."
                )
            if teacher.fit(stage) == "not_started":
                raise InputError("The run had no time to fine-tune it.")

        StageRunner(settings, inputs.runtime, inputs.cache, identity.stages).run(
            Stage("fine_tuning", None, 1.0, restore)
        )
        yield teacher


@contextmanager
def stored_annotations(folder: RunFolder, settings: Settings) -> Iterator[AnnotatedCorpus]:
    """What the run's student learned from, read from the cache."""
    identity = _identity(folder)
    with open_inputs(settings, -1, identity, reads_text=True) as inputs:
        runner = StageRunner(settings, inputs.runtime, inputs.cache, identity.stages)
        yield runner.run(Stage("annotation", None, 1.0, lambda stage: stored_annotation(inputs, stage)))


def stored_pretraining(folder: RunFolder, inputs: Inputs) -> bytes | None:
    """The tok2vec's weights before the run gave it any label, if the cache still has them."""
    stages = next((metadata.identity.stages for metadata in folder.all_metadata()), {})
    found = find_output(inputs.cache, Record.decode(stages).keys.get("pretraining", ""))
    return found.content if found else None


def _identity(folder: RunFolder) -> RunIdentity:
    if (metadata := next(folder.all_metadata(), None)) is None:
        raise InputError(f"{folder.path} has no saved state, which says where the cache has the run's stages.")
    return metadata.identity
