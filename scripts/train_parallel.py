"""Train one PPO policy that every agent of the shared book plays, and score it on the validation split."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray
from stable_baselines3 import PPO

import lob_gym
from baselines.sb3.vec_env import SB3VecEnv
from harness_factory import Harness
from harness_factory.wrappers.parallel import HarnessParallelWrapper
from lob_gym import Action, Dataset, LobGymError
from lob_gym.tasks.task import REPLAY_CAVEAT

Rows = NDArray[np.float32]
_LANES = 64


class SharedBooks(VectorEnv[Any, Any, Any]):
    """Each agent of each book is a lane of one vector environment.

    SB3 steps every lane every time, so an agent that has finished idles, with a blank observation and no
    reward, until the last one in its book has. That changes no return.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, books: list[Any]) -> None:
        self.books = books
        self.names = books[0].possible_agents
        self.num_envs = len(books) * len(self.names)
        self.single_observation_space = books[0].observation_space(self.names[0])
        self.single_action_space = books[0].action_space(self.names[0])
        self._blank = np.zeros(len(books[0].slots), np.float32)

    def _rows(self, observations: list[dict[str, Rows]]) -> Rows:
        """Stack the agents' observations, book by book."""
        rows = []
        for book, by_agent in zip(self.books, observations, strict=True):
            for agent in self.names:
                rows.append(by_agent[agent] if agent in book.agents else self._blank)
        return np.array(rows)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Rows, dict[str, Any]]:
        observations = [book.reset(seed + number)[0] for number, book in enumerate(self.books)]
        return self._rows(observations), {}

    def step(self, actions: NDArray[np.int64]) -> tuple[Rows, Any, Any, Any, dict[str, Any]]:
        observations = []
        rewards = []
        terminated = []
        for book, book_actions in zip(self.books, actions.reshape(len(self.books), -1), strict=True):
            book_observations, book_rewards, *_ = book.step(dict(zip(self.names, book_actions, strict=True)))
            has_ended = not book.agents
            for agent in self.names:
                rewards.append(book_rewards.get(agent, 0.0))
                terminated.append(has_ended)
            if has_ended:
                book_observations, _ = book.reset()
            observations.append(book_observations)
        truncated = np.zeros(self.num_envs, np.bool_)
        return self._rows(observations), np.array(rewards), np.array(terminated), truncated, {}


def repeat_action(action: Action, rows: Rows) -> list[Action]:
    """Play the same action for every agent."""
    return [action] * len(rows)


def mean_cost_bps(book: Any, policy: Callable[[Rows], Any], episodes: int) -> float:
    """Measure an agent's mean cost when every agent plays ``policy``. Each call meets the same episodes."""
    total = 0.0
    for episode in range(episodes):
        seen, _ = book.reset(seed=0 if episode == 0 else None)
        while book.agents:
            actions = policy(np.array([seen[agent] for agent in book.agents]))
            seen, rewards, *_ = book.step(dict(zip(book.agents, actions, strict=True)))
            total += sum(rewards.values())
    return -total / episodes / len(book.possible_agents)


def main(
    data: Annotated[list[str] | None, typer.Option(help="Default: the synthetic tape.")] = None,
    agents: Annotated[int, typer.Option(help="In each book.")] = 4,
    decisions: Annotated[int, typer.Option(help="In each episode.")] = 5,
    harness: Annotated[Path | None, typer.Option(help="A harness file that every agent gets.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Of all agents together.")] = 300_000,
    episodes: Annotated[int, typer.Option(min=1, help="To score on.")] = 2000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    out: Annotated[Path | None, typer.Option(help="Where to save the model.")] = None,
) -> None:
    """Train a shared policy by self-play, and print its cost beside that of each constant action."""
    dataset = Dataset(data)

    def new_book(split: str) -> Any:
        book = lob_gym.parallel_env(agents, data=dataset, split=split, decisions=decisions)
        return HarnessParallelWrapper(book, Harness.load(harness)) if harness else book

    held_out = new_book("validation")
    books = SB3VecEnv(SharedBooks([new_book("train") for _ in range(max(1, _LANES // agents))]), infos=False)
    rollout = {"n_steps": 32, "batch_size": 8 * books.num_envs, "n_epochs": 4}
    model = PPO("MlpPolicy", books, 1e-3, **rollout, gamma=1.0, ent_coef=0.01, seed=seed, device="cpu")  # type: ignore[arg-type]
    model.learn(steps)
    if out:
        model.save(out)

    print(f"{agents} agents in one book; validation split of {held_out.simulator.market.label}.")
    print(f"{held_out.simulator.terms}. Mean cost in bps when all play:")
    cost_bps = mean_cost_bps(held_out, lambda rows: model.predict(rows, deterministic=True)[0], episodes)
    print(f"  {'shared PPO':<11}{cost_bps:8.3f}")
    for action in Action:
        if not harness or held_out.action_masks()["trader_0"][action]:
            cost_bps = mean_cost_bps(held_out, functools.partial(repeat_action, action), episodes)
            print(f"  {action.name:<11}{cost_bps:8.3f}")
    print(REPLAY_CAVEAT)


if __name__ == "__main__":
    try:
        typer.run(main)
    except LobGymError as error:
        raise SystemExit(f"error: {error}") from None
