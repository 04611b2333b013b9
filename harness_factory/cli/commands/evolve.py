"""``lob-gym evolve``, which starts or resumes a campaign or a walk-forward."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console
from lob_gym import SettingError


def evolve(
    context: typer.Context,
    data: shared.DataOption = None,
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: one under runs/.")] = None,
    brief: Annotated[Path | None, typer.Option(help="A TOML file of settings, which flags override.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Finish the campaign in this folder.")] = None,
    holdout_tickers: shared.HoldoutOption = None,
    seed: shared.SeedOption = None,
    harness: Annotated[Path | None, typer.Option(help="The starting harness's file.")] = None,
    agent: Annotated[
        str | None, typer.Option(help="learner (the default), or any agent that evaluate takes.")
    ] = None,
    factory: Annotated[
        str | None,
        typer.Option(
            help="evidence (the default), random, openai:MODEL, anthropic:MODEL, local:MODEL or FILE.py:NAME."
        ),
    ] = None,
    base_url: shared.BaseUrlOption = None,
    prompt: shared.PromptOption = None,
    training_reward: shared.RewardOption = None,
    classic: Annotated[
        bool, typer.Option("--classic", help="Mutate after each of 26 episodes of one day; no test.")
    ] = False,
    walk_forward: Annotated[
        str | None,
        typer.Option(metavar="TRAIN,VALIDATION,TEST", help="Roll a window of this many dates over the data."),
    ] = None,
    workers: shared.WorkersOption = None,
    ray: shared.RayOption = None,
    plugin: shared.PluginOption = None,
    generations: Annotated[
        int | None, typer.Option(help="Default: 30.", rich_help_panel=shared.BUDGET)
    ] = None,
    train_steps: Annotated[
        int | None, typer.Option(help="For each harness, with an RL agent.", rich_help_panel=shared.BUDGET)
    ] = None,
) -> None:
    """Evolve a harness on the train and validation splits, then judge it once on the test split."""
    from harness_factory.campaign.store.folder import PLAN
    from harness_factory.campaign.walk import plan_walk
    from harness_factory.cli.walking import run_walk

    if resume and (out or brief):
        raise SettingError(
            "--resume takes its settings from the folder, so it goes without --out and --brief"
        )
    settings: dict[str, Any] = shared.given(
        data=data,
        holdout_tickers=holdout_tickers,
        seed=seed,
        harness=harness,
        agent=agent,
        factory=factory,
        training_reward=training_reward,
        classic=classic or None,
        plugins=plugin,
        llm=shared.given(base_url=base_url, prompts=shared.prompts_of(prompt)),
        env=context.obj["env"],
        task=context.obj["task"],
        budget=shared.given(generations=generations, train_steps=train_steps, **context.obj["caps"]),
    )
    if resume and (resume / PLAN).exists():
        if walk_forward or any(value != {} for value in settings.values()):
            raise SettingError("a walk-forward resumes with the settings that it began with")
        run_walk(resume, workers, ray)
    elif walk_forward:
        if resume or not re.fullmatch(r"\d{1,6}(\s*,\s*\d{1,6}){2}", walk_forward.strip()):
            raise SettingError(
                "--walk-forward starts a new run, and takes three numbers of dates, such as 3,1,1"
            )
        days = [int(count) for count in walk_forward.split(",")]
        run_walk(plan_walk(brief, days=days, out=out, **settings), workers, ray)
    else:
        _run_campaign(brief, out, resume, settings | shared.given(workers=workers, ray=ray))


def _run_campaign(
    brief: Path | None, out: Path | None, resume: Path | None, settings: dict[str, Any]
) -> None:
    from harness_factory.campaign import run
    from harness_factory.campaign.report.text import outcome_lines
    from harness_factory.cli.progress import CampaignProgress

    with CampaignProgress() as progress:
        if resume:
            campaign = run.resume(resume, listener=progress, **settings)
        else:
            campaign = run.evolve(brief, out=out, listener=progress, **settings)
        progress(campaign, len(campaign.lineage) - 1)
    for part in ("", *outcome_lines(campaign, console.width), f"Report: {campaign.folder.report}"):
        console.print(part)
    if campaign.finished().spend:
        from harness_factory.llm.store import bad_replies_in, paid_in

        console.print(f"Not from the cache this time: {paid_in(campaign.folder.path) or 'nothing'}.")
        bad_replies = bad_replies_in(campaign.folder.path)
        if bad_replies:
            console.print(bad_replies)


def register(app: typer.Typer) -> None:
    """Add the command to the program."""
    app.command(cls=shared.with_options("task", "caps"))(evolve)
