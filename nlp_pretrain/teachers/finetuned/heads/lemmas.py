"""Lemmas, by choosing a rule that rewrites the word's ends."""

from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import numpy as np
import torch
from spacy.tokens import Doc, Token
from torch import Tensor

from ....annotation import Kind
from ....data.lexicon import Ids
from ..prediction import Prediction
from ..subwords import words_of
from .base import MISSING, Head, cross_entropy, output_layer


class Rule(NamedTuple):
    """Optionally lower-case a word, then replace what is on each side of its stem."""

    lowers: bool
    old_prefix: str
    new_prefix: str
    old_suffix: str
    new_suffix: str
    # A rule with no stem, as from "is" to "be", is for that one word.
    has_stem: bool

    @classmethod
    def between(cls, form: str, lemma: str) -> "Rule":
        """The stem is their longest common substring."""
        lowers = lemma == lemma.lower()
        form = form.lower() if lowers else form
        old, new, size = SequenceMatcher(None, form, lemma, autojunk=False).find_longest_match()
        return cls(lowers, form[:old], lemma[:new], form[old + size :], lemma[new + size :], size > 0)

    def apply(self, form: str) -> str | None:
        form = form.lower() if self.lowers else form
        stem = form[len(self.old_prefix) : len(form) - len(self.old_suffix)]
        if form != self.old_prefix + stem + self.old_suffix or bool(stem) != self.has_stem:
            return None
        return self.new_prefix + stem + self.new_suffix


_UNCHANGED = Rule(False, "", "", "", "", True)


class LemmaHead(Head):
    """A softmax over the rules that apply to the word. A labelled word chooses among the lemmas that it had."""

    @classmethod
    def inventory(cls, kind: Kind, docs: Sequence[Doc]) -> Any:
        return sorted({(word.text, word.lemma_) for doc in docs for word in words_of(doc) if word.lemma})

    def __init__(self, kind: Kind, inventory: Any, width: int) -> None:
        super().__init__(kind, inventory, width)
        pairs = [(form, lemma) for form, lemma in inventory]
        rules = [Rule.between(form, lemma) for form, lemma in pairs]
        self._rules = sorted({_UNCHANGED, *rules})
        rule_ids = {rule: index for index, rule in enumerate(self._rules)}
        self._by_suffix: dict[str, list[int]] = defaultdict(list)
        for rule, index in rule_ids.items():
            self._by_suffix[rule.old_suffix].append(index)
        self._longest_suffix = max(map(len, self._by_suffix))
        self._known: dict[str, list[int]] = defaultdict(list)
        for (form, _), rule in zip(pairs, rules, strict=True):
            self._known[form].append(rule_ids[rule])
        form_ids = {form: index for index, form in enumerate(self._known)}
        self._applicable_by_form = [self._applicable(form) for form in self._known]
        self._targets = {pair: (rule_ids[rule], form_ids[pair[0]]) for pair, rule in zip(pairs, rules, strict=True)}
        self.output = output_layer(width, len(self._rules))

    def _applicable(self, form: str) -> list[int]:
        ends = {text[max(0, len(text) - n) :] for text in (form, form.lower()) for n in range(self._longest_suffix + 1)}
        return sorted(index for end in ends for index in self._by_suffix.get(end, ()) if self._rules[index].apply(form))

    def _logits(self, states: Tensor, choices: Sequence[Sequence[int]]) -> Tensor:
        mask = np.full((len(states), len(self._rules)), -np.inf, np.float32)
        for row, indices in zip(mask, choices, strict=True):
            row[indices] = 0
        logits: Tensor = self.output(states)
        return logits + torch.from_numpy(mask).to(states.device)

    def targets(self, doc: Doc, words: Sequence[Token]) -> Ids:
        """The ids of the rule and of the form."""
        return np.array([self._targets.get((word.text, word.lemma_), (MISSING, MISSING)) for word in words], np.int64)

    def loss(self, states: Tensor, targets: Tensor, lengths: Sequence[int]) -> Tensor:
        choices = [[0] if form == MISSING else self._applicable_by_form[form] for form in targets[:, 1].tolist()]
        return cross_entropy(self._logits(states, choices), targets[:, 0])

    def predict(self, states: Tensor, prediction: Prediction) -> None:
        forms = [word.text for words in prediction.words for word in words]
        choices = {form: self._known.get(form) or self._applicable(form) for form in set(forms)}
        best = self._logits(states, [choices[form] for form in forms]).argmax(dim=1).tolist()
        # White space is its own lemma.
        lemmas = np.array([token.text for doc in prediction.docs for token in doc], object)
        lemmas[prediction.positions] = [self._rules[rule].apply(form) for rule, form in zip(best, forms, strict=True)]
        prediction.columns["LEMMA"] = lemmas
