"""Decay towards the weights that a trained pipeline started with (L2-SP; Li, Grandvalet and Davoine, 2018).

Rehearsal protects only what the raw text shows. Without this, a long run on lower-case text forgets capitals.
"""

from ..roles import model_of
from ..student import Student


class Anchor:
    """Each step, `w -= learn_rate * decay * (w - w_start)`. So the drift has a bound, however long the run is."""

    def __init__(self, student: Student, decay: float) -> None:
        """It holds the trained components that have no labels to learn, and their tok2vec. They must be as sourced."""
        roles = student.roles
        upstreams = roles.components.upstreams
        names = {each for name in roles.rehearsed for each in (name, *upstreams[name])} if decay else set()
        nodes = {node for name in names for node in model_of(student.nlp, name).walk()}
        parameters = student.parameters
        views = [parameters.values[tensor.span] for tensor in parameters.tensors if tensor.node in nodes]
        self._pairs = [(view, view.copy()) for view in views]
        self._decay = decay
        self._parameters = parameters

    def pull(self, learn_rate: float) -> None:
        kept = max(0.0, 1 - learn_rate * self._decay)
        for weights, start in self._pairs:
            weights -= start
            weights *= kept
            weights += start
        if self._pairs:
            self._parameters.update_host_layers()
