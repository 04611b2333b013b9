"""``lob-gym train``, ``evaluate`` and ``compare``: one procedure with three sets of defaults."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from harness_factory.cli import options as shared

_AGENTS = (
    "ppo, a2c, dqn, maskable-ppo, a saved agent's or a campaign's folder, constant:ACTION, constants, "
    "submit-and-leave, keep-the-lead, random, imbalance, advice, learner, ridge, hindsight, openai:MODEL, "
    "anthropic:MODEL, local:MODEL, FILE.py:NAME, or an SB3 MODEL.zip or MODEL.zip#NORMALISER.pkl. For a parent order "
    "also sac, desk, and twap, vwap, pov or almgren-chriss, each with :resting or without. May be repeated."
)


_HELP = {
    "train": "Train an agent (PPO by default), keep its best checkpoint on validation, and score it there.\n\n"
    "If it is stopped, the same command goes on from the last checkpoint.",
    "evaluate": "Score agents (the reference policies by default) through one harness, on the same episodes.",
    "compare": "Train what is missing (by default PPO, A2C, DQN and, for a parent order, SAC), then test it beside "
    "every reference policy.",
}


def _make_command(name: str) -> Callable[..., None]:
    usual_split = "test" if name == "compare" else "validation"
    usual_seeds = 3 if name == "compare" else 1

    def command(
        context: typer.Context,
        agent: Annotated[list[str] | None, typer.Option("--agent", "--algo", help=_AGENTS)] = None,
        data: shared.DataOption = None,
        harness: Annotated[
            Path | None, typer.Option(help="Its file. Default: a saved agent's, or every feature and action.")
        ] = None,
        out: Annotated[
            Path | None,
            typer.Option(help="For agents and results. Default: under runs/, by data, task and harness."),
        ] = None,
        split: Annotated[str, typer.Option(help="To score: train, validation or test.")] = usual_split,
        seed: shared.SeedOption = None,
        seeds: Annotated[int, typer.Option(help="How many of each agent to train.")] = usual_seeds,
        steps: Annotated[
            int | None,
            typer.Option("--steps", "--train-steps", help="Of training. Default: the algorithm's own."),
        ] = None,
        starts: Annotated[
            int | None, typer.Option(help="Start times to score, each a buy and a sell. Default: 6,000.")
        ] = None,
        both_queues: Annotated[
            bool, typer.Option("--both-queues", help="Score under the other queue model too.")
        ] = False,
        as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
        fills: Annotated[bool, typer.Option("--fills", help="Write every fill too, as Parquet.")] = False,
        plugin: shared.PluginOption = None,
        workers: shared.WorkersOption = None,
        ray: shared.RayOption = None,
        base_url: shared.BaseUrlOption = None,
        prompt: shared.PromptOption = None,
        training_reward: shared.RewardOption = None,
    ) -> None:
        from harness_factory.cli.progress import run_comparison
        from harness_factory.comparing import agents_of
        from harness_factory.comparison_run import ComparisonRun
        from harness_factory.workers import spread

        settings: dict[str, Any] = shared.given(
            harness=harness,
            plugins=plugin,
            seed=seed,
            steps=steps,
            starts=starts,
            training_reward=training_reward,
        )
        settings.update(
            split=split.lower(),
            env=context.obj["env"],
            task=context.obj["task"],
            seeds=seeds,
            out=out,
            both_queues=both_queues,
            llm=shared.given(base_url=base_url, prompts=shared.prompts_of(prompt)),
            budget=context.obj["caps"],
        )
        run = ComparisonRun(agents_of(name, agent), data, **settings)
        with spread(workers, ray, run.code_files) as mapper:
            run_comparison(run, mapper, as_json, fills)

    return command


def register(app: typer.Typer) -> None:
    """Add the three commands to the program."""
    for name, text in _HELP.items():
        app.command(name, help=text, cls=shared.with_options("task", "caps"))(_make_command(name))
