"""What the tasks that train on batches of raw text have in common."""

from collections.abc import Iterator

from ..checkpoint.results import CorpusSummary
from ..config.load import Settings
from ..data.batch import Batch
from ..data.corpus import Corpus
from ..data.sampler import Partition, Sampler, StepBatches
from ..training.task import DataSizes, Runtime, Split, Task


class RawTextTask(Task[Batch]):
    def __init__(self, corpus: Corpus, settings: Settings, runtime: Runtime) -> None:
        """Collective."""
        self._settings = settings
        self._runtime = runtime
        self._comm = comm = runtime.comm
        self._partition = Partition(comm.rank, comm.world_size, comm.heartbeat)
        self.sampler = sampler = Sampler(corpus, settings, runtime.emit)
        # Rank 0 alone scores the test corpus, so the other machines need not have it.
        test = corpus.test
        self.test_digest, test_words = comm.broadcast_object(
            (test.provenance.token_digest, test.n_words) if test else (None, 0)
        )
        step_words = len(sampler.first) * settings.run.accumulate * comm.world_size
        self.sizes = DataSizes(epoch=sampler.train_words, step=step_words, valid=sampler.valid_words, test=test_words)

    def train_steps(self, epoch: int, first_batch: int) -> Iterator[StepBatches[Batch]]:
        return self.sampler.steps(epoch, first_batch, self._partition)

    def eval_batches(self, split: Split) -> Iterator[Batch]:
        if split == "valid":
            return self.sampler.validation(self._partition)
        return self.sampler.test(Partition(heartbeat=self._comm.heartbeat)) if self._comm.is_main else iter(())

    def _with_discarded(self, summary: CorpusSummary) -> CorpusSummary:
        if self.sampler.n_discarded:
            summary["skipped"]["discard_oversize"] = self.sampler.n_discarded
        return summary
