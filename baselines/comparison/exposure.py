"""Whether a saved agent has already seen the data on which it is scored."""

from collections.abc import Sequence

from baselines.saved import SavedAgent
from baselines.spans import overlap, reaches
from lob_gym import Market, SettingError

TRAINED_HERE = "trained here"
CHOSEN_HERE = "chosen here"
SAW_LATER = "saw later data"


def label_exposure(agents: Sequence[SavedAgent], market: Market) -> str:
    """Give the label that warns of what these agents have seen of a market. It is empty if they have seen nothing."""
    origins = [saved.origin for saved in agents]
    if any(overlap(origin.trained_on, market) for origin in origins):
        return TRAINED_HERE
    if any(overlap(origin.selected_on, market) for origin in origins):
        return CHOSEN_HERE
    if any(reaches(origin.trained_on + origin.selected_on, market) for origin in origins):
        return SAW_LATER
    return ""


def refuse_leak(agents: Sequence[SavedAgent], market: Market) -> None:
    """Refuse a test split that an agent, or one of its feature models, has seen."""
    for saved in agents:
        if market.split == "test" and overlap(saved.seen, market):
            origin = saved.origin
            raise SettingError(
                f"{origin.algorithm} was trained or chosen on part of this test split (on {origin.data}), so it "
                "cannot be tested there; give it later data"
            )
