"""Measures the share of PPO's training time that the environment takes, in this thread's CPU time.

The environment's share covers all that the algorithm waits for in a step: the simulator, the observation,
its scaling, the control variate and the adapter.
"""

import time

import typer
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from baselines.sb3.training import Training
from baselines.sb3.vec_env import SB3VecEnv
from harness_factory.language import WIDE_HARNESS
from lob_gym import ENVIRONMENTS, Market, Simulator, Task
from lob_gym.evaluation import Arena


class TimedEnv(SB3VecEnv):
    """Adds up the CPU time of its steps in ``seconds``."""

    seconds = 0.0

    def step_wait(self) -> VecEnvStepReturn:
        start = time.thread_time()
        result = super().step_wait()
        self.seconds += time.thread_time() - start
        return result


def main(data: str | None = None, algorithm: str = "ppo", steps: int | None = None, rounds: int = 3) -> None:
    """Time some rounds of a training on each environment, after one round that warms up."""
    market = Market(data, "train")
    print(market.label)
    for name in ENVIRONMENTS:
        arena = Arena(Simulator(market, Task.of(name)), WIDE_HARNESS.compile())
        training = Training(arena, algorithm, steps=steps)
        training.train_round()
        env = TimedEnv(training.env.env, infos=False)
        training.env = env
        timed_rounds = min(rounds, training.schedule.rounds - 1)
        start = time.thread_time()
        for _ in range(timed_rounds):
            training.train_round()
        seconds = time.thread_time() - start
        speed = timed_rounds * training.schedule.round_steps / seconds
        print(f"{name}: {speed:,.0f} steps a CPU-second; the environment takes {env.seconds / seconds:.1%}")


if __name__ == "__main__":
    typer.run(main)
