"""One MaskablePPO model keeps learning while the evidence Factory mutates its harness."""

import gymnasium as gym
import typer
from sb3_contrib import MaskablePPO

from baselines.sb3.models import ModelAgent, ShownSlots
from baselines.sb3.vec_env import SB3VecEnv
from harness_factory import HarnessVectorWrapper
from harness_factory.comparing import evaluate
from harness_factory.sb3.callback import MutateHarness


def main(data: str | None = None, steps: int = 400_000, every: int = 40_000, seed: int = 0) -> None:
    env = HarnessVectorWrapper(gym.make_vec("LOBExecution-v0", num_envs=256, data=data))
    model = MaskablePPO(
        "MlpPolicy",
        SB3VecEnv(env, infos=False),
        learning_rate=3e-3,
        n_steps=16,
        batch_size=1024,
        n_epochs=4,
        gamma=1.0,
        ent_coef=0.02,
        policy_kwargs={"features_extractor_class": ShownSlots, "net_arch": [32]},
        seed=seed,
    )
    mutate = MutateHarness(every=every, seed=seed)
    model.learn(steps, mutate)

    for record in mutate.lineage:
        cost = f"{record.score.cost:.3f} bps" if record.score else ""
        print(record.generation, record.status, record.mutation or "start", cost)
    print(f"\n{mutate.harness}\n")
    print(evaluate([ModelAgent(model, env.slots)], data, harness=mutate.harness, task={"decisions": 10}))


if __name__ == "__main__":
    typer.run(main)
