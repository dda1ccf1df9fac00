"""A release, or the user, may give a registered function a new argument."""

import pytest
import spacy
from thinc.api import Adam

from nlp_pretrain import InputError
from nlp_pretrain.objectives.characters import create_characters

from ..support import OBJECTIVE, interrupt, outcome


def first_objective(hidden_size: int = 10):
    return create_characters(2, hidden_size, 2)


def later_objective(hidden_size: int = 10, smoothing: float = 0.1):
    return first_objective(hidden_size)


def first_optimizer(learn_rate: float = 0.001):
    return Adam(learn_rate)


def later_optimizer(learn_rate: float = 0.001, smoothing: float = 0.1):
    return first_optimizer(learn_rate)


def first_batcher(size: int):
    return lambda docs: spacy.training.minibatch_by_words(docs, size)


def later_batcher(size: int, smoothing: float = 0.1):
    return first_batcher(size)


FUNCTIONS = {
    OBJECTIVE: ("architectures", first_objective, later_objective),
    "pretraining.optimizer": ("optimizers", first_optimizer, later_optimizer),
    "pretraining.batcher": ("batchers", first_batcher, later_batcher),
}


@pytest.mark.parametrize("section", FUNCTIONS)
def test_a_new_argument_makes_another_run_only_if_it_is_not_at_its_default(project, section):
    registry, first, later = FUNCTIONS[section]
    overrides = {f"{section}.@{registry}": "test.Growing.v1"}
    getattr(spacy.registry, registry).register("test.Growing.v1", func=first)
    project.run(overrides, out=project.folder / "whole")
    interrupt(project, 2, overrides)

    getattr(spacy.registry, registry).register("test.Growing.v1", func=later)
    with pytest.raises(InputError, match=f"{section}.smoothing was not set, and is now 0.5"):
        project.run(overrides | {f"{section}.smoothing": 0.5})
    project.run(overrides)
    assert not project.warnings
    assert outcome(project.out) == outcome(project.folder / "whole")


def test_a_new_argument_keeps_the_optimizers_moments_in_an_inexact_resume(project):
    overrides = {"pretraining.optimizer.@optimizers": "test.Growing.v1"}
    spacy.registry.optimizers.register("test.Growing.v1", func=first_optimizer)
    project.run(overrides | {"pretraining.max_epochs": 1}, out=project.folder / "first")
    resumed = {"overrides": overrides | {"run.mask_rate": 0.3}, "resume_path": project.folder / "first"}
    project.run(**resumed, out=project.folder / "before")
    spacy.registry.optimizers.register("test.Growing.v1", func=later_optimizer)
    project.run(**resumed)
    assert outcome(project.out) == outcome(project.folder / "before")
