"""The render modes of the single and the vector environment."""

from collections.abc import Sequence
from typing import Any

from lob_gym.envs.ladder import ladder
from lob_gym.errors import SettingError
from lob_gym.sim import Batch
from lob_gym.sim.starts import episodes_of
from lob_gym.sim.trace import trace

RENDERING: dict[str, Any] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}
"""The entries of Gymnasium's ``metadata`` that concern rendering."""


def check_render_mode(mode: str | None) -> None:
    """Refuse a render mode that the environments do not have."""
    if mode not in (None, *RENDERING["render_modes"]):
        raise SettingError(f"render_mode is {mode!r}; it must be 'ansi', 'rgb_array' or None")


def rendered(batch: Batch, lane: int, actions: Sequence[int], mode: str) -> Any:
    """Render a lane's episode, by playing it again with the actions that it has had so far.

    Returns:
        The ladder as text if ``mode`` is ``ansi``, and otherwise the pixels of a picture.
    """
    episode = episodes_of(batch.agent_states[lane : lane + 1])
    so_far = trace(batch.simulator, episode, actions, batch.guarded_by(lane))
    if mode == "ansi":
        return ladder(so_far)
    from lob_gym.envs.picture import Picture  # matplotlib imports slowly

    return Picture(so_far).pixels()
