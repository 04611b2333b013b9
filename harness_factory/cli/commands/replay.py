"""``lob-gym replay``, which plays one episode and draws it."""

import re
from pathlib import Path
from typing import Annotated

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console
from lob_gym.data import Split
from lob_gym.errors import SettingError


def seconds_of(time: str) -> float:
    """Read a time on the clock, or a number, as seconds after midnight."""
    clock = re.fullmatch(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", time.strip())
    if clock:
        hours, minutes, seconds = clock.groups(default="0")
        return 3600 * int(hours) + 60 * int(minutes) + float(seconds)
    try:
        return float(time)
    except ValueError:
        raise SettingError(
            f"the time is {time!r}; write 10:15, 10:15:30.5 or seconds after midnight"
        ) from None


def replay(
    context: typer.Context,
    out: Annotated[
        Path, typer.Option(help="A .png, .pdf or .svg, or a .gif in which the episode unfolds.")
    ] = Path("replay.png"),
    data: shared.DataOption = None,
    actions: Annotated[
        str | None,
        typer.Option(
            help="One a decision, such as JOIN,HOLD,CROSS or JOIN_SLICE. The last one is repeated. Default: JOIN."
        ),
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(
            help="In place of --actions: a schedule such as twap:resting, or a saved agent's folder."
        ),
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="The start, as 10:15:30 or seconds after midnight. Default: drawn.")
    ] = None,
    side: Annotated[str | None, typer.Option(help="buy or sell. Default: drawn.")] = None,
    tape: Annotated[
        int | None, typer.Option(help="With --time, the tape's number, from 0 in date order.")
    ] = None,
    split: Annotated[Split, typer.Option(case_sensitive=False)] = "all",
    seed: shared.SeedOption = None,
    harness: Annotated[
        Path | None, typer.Option(help="A harness file, whose guards, offsets and fallback then apply.")
    ] = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Draw one episode: quotes, trades, our order, its queue, its fills and any guards."""
    from harness_factory.replaying import set_up_replay
    from lob_gym.data.tape import clock_time
    from lob_gym.envs.picture import Picture, result_of
    from lob_gym.evaluation import NO_ACTION, Arena
    from lob_gym.sim.compiled_guards import guard_fires
    from lob_gym.sim.starts import episodes_of
    from lob_gym.sim.trace import trace

    setup = set_up_replay(data, split, shared.task_in(context), actions, agent, harness, plugin or ())
    env = setup.env
    view = setup.view
    start = shared.given(time=time and seconds_of(time), side=side and side.lower(), tape=tape)
    _, info = env.reset(seed=seed or 0, options=start)
    episode = episodes_of(env.lanes.agent_states)
    plan = Arena(env.simulator, view).run(setup.agent, episode).actions[0]
    played = trace(env.simulator, episode, plan[plan != NO_ACTION].tolist(), view)

    for note in setup.notes:
        console.print(note, soft_wrap=True)
    Picture(played, setup.title).save(out)
    when = f"{clock_time(int(episode['start_ns'][0]))} ({info['time']:.3f} s)"
    console.print(f"{info['data']}, {info['side']} at {when}; {env.simulator.terms}.")
    console.print(f"{result_of(played)}.", soft_wrap=True)
    for guard, fires in zip(view.guards, guard_fires(played.outcome), strict=False):
        times = "once" if fires == 1 else f"{fires:,} times"
        console.print(f"Fired {times}: {guard}", soft_wrap=True)
    console.print(f"Wrote {out}", soft_wrap=True)


def register(app: typer.Typer) -> None:
    """Add the command to the program."""
    app.command(cls=shared.with_options("task"))(replay)
