"""How results and tunings name a candidate."""

from opgauge.base.models import Answer, Config


class Choice(Answer):
    """One candidate of a manifest."""

    variant: str
    config: Config
