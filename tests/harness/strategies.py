"""Harnesses for tests: one that shows everything, and a Hypothesis strategy."""

from hypothesis import strategies as st

from harness_factory import Harness
from harness_factory.language import SETTINGS
from lob_gym.features.expressions import STREAMS
from lob_gym.sim import BUILT_IN

EVERYTHING = Harness(
    book_levels=10,
    lookback=25,
    raw_events=True,
    features=(*BUILT_IN, *(f"SCALES({stream})" for stream in STREAMS), "CHANGE(SAME.DEPTH, 0.5s)"),
    offsets=tuple(SETTINGS["offsets"].values()),
    feedback="HISTORY 50",
    feedback_fields=tuple(SETTINGS["feedback_fields"].values()),
)


@st.composite
def harnesses(draw, with_quantities=False):
    """Draw any legal harness that has no guards."""
    fields = {}
    for field, setting in SETTINGS.items():
        if field == "guards" or (field == "quantities" and not with_quantities):
            continue
        values = st.sampled_from(EVERYTHING.features if field == "features" else list(setting.values()))
        fields[field] = draw(
            st.lists(values, min_size=setting.part == "CONSTRAIN") if setting.member else values
        )
    fields["fallback"] = draw(st.sampled_from(fields["offsets"]))
    if not fields["feedback"].startswith("HISTORY"):
        fields["feedback_fields"] = ()
    return Harness(**fields)
