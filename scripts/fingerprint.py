"""Prints a hash of what each interface gives on fixed inputs, so that two checkouts can be compared.

A change that must not move any result, such as a refactor or a speed-up, leaves every line as it was. Hashes of
floats differ between processors, so compare runs on one machine.
"""

import hashlib
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer

import lob_gym
from harness_factory import (
    Harness,
    HarnessParallelWrapper,
    HarnessVectorWrapper,
    HarnessWrapper,
    evaluate,
    evolve,
)
from harness_factory.paper import paper_trade
from lob_gym import Dataset, LobGymError, Market, Simulator, Synthetic, Task
from lob_gym.evaluation import spread_episodes

EXECUTION = "LOBExecution-v0"
PARENT_ORDER = "LOBParentOrder-v0"
FEES = {"maker_fee_bps": -0.2, "taker_fee_bps": 0.4}
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "placement": ("LOBPlacement-v0", {}),
    "markout": (EXECUTION, {"reward": "markout"}),
    "fifo": (EXECUTION, {"queue": "fifo", "latency": 0.0}),
    "slow": (EXECUTION, {"queue": "proportional", "latency": 4.0}),
    "sizes": (EXECUTION, {"size": (100, 20_000), "refill": True}),
    "footprint": (EXECUTION, {"size": 2_000, "reaction": True, "refill": True, "impact": 1.0}),
    "parent": (PARENT_ORDER, {"horizon": 60.0}),
    "capped": (
        PARENT_ORDER,
        {"horizon": 60.0, "participation": 0.05, "queue": "proportional", "latency": 2.5},
    ),
}
HARNESSES = {
    "bare": Harness(),
    "wide": Harness(
        book_levels=5,
        features=("SPREAD", "IMBALANCE", "MICROPRICE", "ORDER_FLOW", "VOLATILITY", "TRADE_FLOW", "MOMENTUM"),
        guards=("WHEN IMBALANCE > 0.7 THEN CROSS", "WHEN TIME_LEFT > -1 THEN REPEG"),
    ),
    "leading": Harness(
        features=("SCALES(MOVE)", "SCALES(ORDER_FLOW)", "SCALES(TRADED)", "SCALES(NET_ADDS)", "VOLUME"),
        guards=(
            "WHEN ORDER_OFFSET > 0.5 THEN IMPROVE",
            "WHEN IMBALANCE < -0.6 AND TIME_LEFT > 0.3 THEN CANCEL",
            "WHEN QUEUE_AHEAD > 0 AND SPREAD > 1.5 THEN MID",
            "WHEN RESTING > 0.5 THEN HOLD",
        ),
    ),
}
Lines = Iterator[tuple[str, str]]


def digest(*values: Any) -> str:
    """Hash nested dictionaries, sequences, arrays and plain values."""
    hashed = hashlib.sha256()
    for value in values:
        if isinstance(value, dict):
            hashed.update(digest(*sorted(value.items())).encode())
        elif isinstance(value, list | tuple):
            hashed.update(digest(*value).encode())
        elif isinstance(value, np.ndarray) and value.dtype.names:
            hashed.update(digest({name: value[name] for name in value.dtype.names}).encode())
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            hashed.update(np.where(np.isnan(value), -1e30, value + 0.0).tobytes())
        else:
            hashed.update(repr(np.asarray(value).tolist()).encode())
    return hashed.hexdigest()[:16]


def play_batch(data: Dataset, env_id: str, settings: dict[str, Any], harness: Harness) -> str:
    """Hash the outcomes and the fills of random actions on given episodes."""
    simulator = Simulator(Market(data, "validation"), Task.of(env_id, **settings))
    episodes = spread_episodes(simulator, 300)
    shape = (len(episodes), simulator.task.decisions)
    actions = np.random.default_rng(0).integers(len(simulator.task.actions), size=shape)
    view = harness.compile().on(simulator.task)
    outcomes = simulator.play(episodes, actions, view)
    fills = simulator.fills(episodes, actions, view)
    return digest(outcomes, fills, simulator.counterfactuals(episodes[:20]))


def play_single(data: Dataset, env_id: str, settings: dict[str, Any], harness: Harness) -> str:
    """Hash the steps and the text ladders of one harnessed environment."""
    env = HarnessWrapper(gym.make(env_id, data=data, render_mode="ansi", **settings), harness)
    env.action_space.seed(0)
    seen: list[Any] = [env.reset(seed=0)]
    for _ in range(40):
        step = env.step(env.action_space.sample())
        seen += [step, env.render()]
        if step[2]:
            seen.append(env.reset())
    return digest(seen)


def play_vector(data: Dataset, env_id: str, settings: dict[str, Any], harness: Harness) -> str:
    """Hash the steps of a vector environment, bare and harnessed, under two modes of autoreset."""
    seen: list[Any] = []
    for mode, harnessed in itertools.product(("SameStep", "NextStep"), (False, True)):
        env = gym.make_vec(env_id, 37, data=data, autoreset_mode=mode, **settings)
        if harnessed:
            env = HarnessVectorWrapper(env, harness)
        env.action_space.seed(0)
        seen.append(digest(env.reset(seed=0)))
        seen += [digest(env.step(env.action_space.sample())) for _ in range(35)]
    return digest(seen)


def play_parallel(data: Dataset, env_id: str, settings: dict[str, Any], harness: Harness) -> str:
    """Hash the steps of one, two and five agents in one book, of whom every other has the harness."""
    seen: list[Any] = []
    random = np.random.default_rng(0)
    for count in (1, 2, 5):
        bare = lob_gym.parallel_env(count, data=data, **lob_gym.ENVIRONMENTS[env_id] | settings)
        env = HarnessParallelWrapper(bare, dict.fromkeys(bare.possible_agents[::2], harness))
        for seed in range(25):
            seen.append(digest(env.reset(seed=seed)))
            while env.agents:
                seen.append(digest(env.step({agent: random.integers(8) for agent in env.agents})))
    return digest(seen)


def fingerprint_outcomes(data: Dataset) -> Lines:
    """Play each task and harness through each interface."""
    interfaces = (play_batch, play_single, play_vector, play_parallel)
    for task_name, harness_name, play in itertools.product(TASKS, HARNESSES, interfaces):
        env_id, settings = TASKS[task_name]
        if play is play_parallel and env_id == PARENT_ORDER:
            continue
        try:
            found = play(data, env_id, settings | FEES, HARNESSES[harness_name])
        except LobGymError as error:
            found = f"refused: {digest(str(error))}"
        yield f"{task_name} {harness_name} {play.__name__}", found


def fingerprint_campaigns(data: Dataset | str, folder: Path) -> Lines:
    """Run a comparison and three campaigns, and hash the files that hold no times."""
    agents = ["constants", "imbalance", "learner", "ridge", "random"]
    yield (
        "evaluate",
        digest(evaluate(agents, data, task={"decisions": 3, **FEES}, starts=300).episodes().rows()),
    )
    campaigns: dict[str, dict[str, Any]] = {
        "execution": {"task": {"decisions": 10, **FEES}, "budget": {"generations": 12}},
        "random": {"task": FEES, "agent": "ridge", "factory": "random", "budget": {"generations": 6}},
        "parent": {
            "env": PARENT_ORDER,
            "task": {"horizon": 30.0, "decisions": 5, **FEES},
            "budget": {"generations": 3},
        },
    }
    for name, settings in campaigns.items():
        campaign = evolve(data=data, out=folder / name, **settings)
        for file in ("ledger.jsonl", "result.json", "best.harness"):
            yield f"{name} {file}", digest((folder / name / file).read_text())
        yield f"{name} episodes", digest(campaign.episodes().rows())
        later = Synthetic(seed=5, seconds=4_000, date="2030-01-02")
        yield f"{name} paper", digest(paper_trade(folder / name, later).trades.rows())


def main(
    data: Annotated[
        list[str] | None, typer.Argument(help="Market data; by default, a synthetic day.")
    ] = None,
    campaigns: Annotated[bool, typer.Option(help="Run campaigns, in place of environments.")] = False,
    out: Annotated[Path | None, typer.Option(help="Keep the campaigns in this new folder.")] = None,
) -> None:
    """Print one line for each result: the data, the case and its hash."""
    for number, path in enumerate(data or [None]):
        dataset = Dataset(path or Synthetic(seed=3, seconds=8_000))
        with tempfile.TemporaryDirectory() as temporary:
            folder = (out or Path(temporary)) / str(number)
            lines = (
                fingerprint_campaigns(path or dataset, folder) if campaigns else fingerprint_outcomes(dataset)
            )
            for case, found in lines:
                print(number, case, found, flush=True)


if __name__ == "__main__":
    typer.run(main)
