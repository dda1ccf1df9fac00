"""Models that annotate with no labelled examples, for `apply` and as teachers. Importing this imports no torch.

base       what such a model offers, and what it is asked for
teacher    any of them as a run's teacher
hub        telling which kind a Hugging Face model is
names      a fine-tuned model's labels, and the user's names for them
heads      a fine-tuned model's own head
saved      a teacher that a run has saved
zero_shot  a sentence encoder or an NLI model, given the labels' names
patterns/  a file of patterns or terms
chat/      a language model behind OpenAI's chat API
"""

from collections.abc import Sequence

from .base import Offer
from .chat import offer_chat
from .hub import offer_hub_model, offer_saved
from .patterns import offer_patterns

# Each gives None for a name that is not of its kind, or for a model that needs labelled examples.
_OFFERS = (offer_chat, offer_patterns, offer_saved, offer_hub_model)


def find_offer(name: str, labels: Sequence[str], encoding: str | None = None) -> Offer | None:
    """`labels` are the names of `--labels`."""
    return next(filter(None, (offer(name, labels, encoding) for offer in _OFFERS)), None)
