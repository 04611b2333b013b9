import errno
import json
import os
import shutil
import threading

import pytest

from harness_factory import Campaign, evolve, resume
from harness_factory.campaign.verify import mismatches
from lob_gym import Dataset, Synthetic, Tape
from lob_gym.data.clock import Hours
from lob_gym.errors import StorageError
from lob_gym.revisions import REVISIONS
from tests.campaign.conftest import QUICK, SHORT

pytestmark = pytest.mark.usefixtures("small_samples")


def stored(path):
    return [(path / name).read_bytes() for name in ("ledger.jsonl", "result.json", "best.harness")]


def interrupted(path, after=2, **settings):
    def listener(campaign, generations):
        if len(campaign.lineage) > after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evolve(out=path, listener=listener, **{**QUICK, **settings})
    return path


@pytest.mark.slow
def test_a_full_disk_at_any_write_loses_nothing(finished, tmp_path, monkeypatch):
    def failing_at(count):
        def fsync(descriptor):
            nonlocal count
            if (count := count - 1) == 0:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - 20)
                raise OSError(errno.ENOSPC, "No space left on device")

        return fsync

    # Each attempt gets two writes further, so that every kind of write fails somewhere along the way.
    failures = 0
    for count in [2, *[3, 4] * 4, *range(1, 9), *range(9, 30, 4)]:
        monkeypatch.setattr(os, "fsync", failing_at(count))
        try:
            resume(tmp_path) if failures else evolve(out=tmp_path, **QUICK)
            break
        except OSError:
            failures += 1
    assert failures > 10 and stored(tmp_path) == stored(finished.folder.path)
    assert not mismatches(tmp_path)


@pytest.mark.parametrize("settings", [{"classic": True}, {"factory": "random", "task": {"decisions": 2}}])
def test_other_kinds_of_campaign_resume_alike(tmp_path, settings):
    evolve(out=tmp_path / "a", **QUICK, **settings)
    resume(interrupted(tmp_path / "b", **settings))
    assert stored(tmp_path / "a") == stored(tmp_path / "b") and not mismatches(tmp_path / "b")


def test_the_search_cannot_go_on_once_the_test_has_been_opened(finished, copied):
    (copied / "result.json").unlink()
    campaign = resume(copied, budget={"generations": 20})
    assert stored(copied) == stored(finished.folder.path) and campaign.seal == finished.seal


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--decisions", 3], "task.decisions was 1 and is now 3"),
        (["--agent", "ppo"], "agent was 'learner' and is now 'ppo'"),
        (["--seed", 4], "seed was 0"),
    ],
)
def test_a_changed_task_or_model_is_refused_by_name(cli, copied, flags, message):
    (copied / "result.json").unlink()
    assert message in cli("evolve", "--resume", copied, *flags, code=1).stderr


def test_data_may_move_but_not_change(cli, tmp_path):
    cli("data", "synth", "--out", tmp_path / "a", "--seconds", 3000)
    cli("data", "synth", "--out", tmp_path / "other", "--seconds", 3000, "--seed", 1)
    run = interrupted(tmp_path / "run", data=tmp_path / "a")
    (tmp_path / "a").rename(tmp_path / "moved")
    (tmp_path / "other").rename(tmp_path / "a")
    assert (
        "the data SYNTH 2000-01-03 (synthetic) has changed" in cli("evolve", "--resume", run, code=1).stderr
    )
    cli("evolve", "--resume", run, "--data", tmp_path / "moved")
    cli("data", "synth", tmp_path / "moved", "--seconds", 100, "--date", "2000-01-04")
    cli("verify", run)
    assert "has finished" in cli("evolve", "--resume", run, "--generations", 9, code=1).stderr


def test_a_campaign_or_any_other_folder_is_never_overwritten(finished, copied, tmp_path):
    for folder, message in ((copied, "already holds a campaign"), (tmp_path, "is not empty")):
        with pytest.raises(StorageError, match=message):
            evolve(out=folder, data=Synthetic(1))
    assert stored(copied) == stored(finished.folder.path)


def test_a_running_campaign_can_be_watched_but_not_joined(cli, tmp_path):
    started, go_on = threading.Event(), threading.Event()

    def listener(campaign, generations):
        started.set()
        assert go_on.wait(120)

    writer = threading.Thread(target=evolve, kwargs={"out": tmp_path, "listener": listener, **QUICK})
    writer.start()
    assert started.wait(120)
    with pytest.raises(StorageError, match="another process is writing"):
        resume(tmp_path)
    threading.Timer(0.2, go_on.set).start()
    out = cli("watch", tmp_path).stdout
    writer.join()
    assert "Verdict" in out and out.count(" PROMOTED") + out.count(" REJECTED") == 6


def test_watching_a_dead_campaign_says_how_to_resume(cli, tmp_path):
    assert "--resume" in cli("watch", interrupted(tmp_path), code=1).stdout


def edit(path, change):
    lines = [
        json.loads(text)
        for text in (path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()])
    ]
    change(lines)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("result.json", lambda x: x[0]["test"].update(evolved_bps=-9.0), "result.json: test.evolved_bps"),
        ("result.json", lambda x: x[0].update(verdict="worse"), "result.json: verdict"),
        ("ledger.jsonl", lambda x: x[2]["score"]["risk"].update(cost=0.5), "generation 2: score.risk.cost"),
        ("ledger.jsonl", lambda x: x[1].update(status="REJECTED"), "generation 1: status"),
        ("ledger.jsonl", lambda x: x[3].update(parent="0" * 12), "generation 3: parent"),
        ("ledger.jsonl", list.pop, "the ledger has 5 records"),
        ("manifest.json", lambda x: x[0]["tapes"][0].update(hash="0"), "has changed"),
        ("manifest.json", lambda x: x[0]["tapes"][0].update(taker_fee=1), "splits or fees"),
    ],
)
def test_verify_names_what_was_altered(copied, file, change, named):
    edit(copied / file, change)
    assert any(named in mismatch for mismatch in mismatches(copied))


def test_verify_passes_an_honest_folder_and_notices_lost_files(cli, copied):
    assert "verified" in cli("verify", copied).stdout
    shutil.rmtree(copied / "answers")
    assert "cannot be read" in cli("verify", copied, code=1).stdout


def test_a_damaged_or_newer_folder_is_named(copied):
    edit(copied / "ledger.jsonl", lambda lines: lines[1].pop("status"))
    with pytest.raises(StorageError, match="line 2, is damaged: status"):
        Campaign.open(copied)
    edit(copied / "manifest.json", lambda lines: lines[0].update(format=4))
    with pytest.raises(StorageError, match="format 4, newer"):
        Campaign.open(copied)


def test_a_campaign_on_data_in_memory_resumes_only_with_it(tmp_path):
    interrupted(tmp_path, data=SHORT.open())
    with pytest.raises(StorageError, match="has changed"):
        resume(tmp_path)
    assert resume(tmp_path, data=SHORT.open()).result


@pytest.mark.parametrize(("first", "added"), [(1, 4), (3, 1), (4, 3), (5, 5)])
def test_days_added_to_the_folder_change_nothing(cli, tmp_path, first, added):
    def synth(date, days, seed):
        cli(
            "data",
            "synth",
            tmp_path / "days",
            "--seconds",
            2500,
            "--levels",
            1,
            "--date",
            date,
            "--days",
            days,
            "--seed",
            seed,
        )

    synth("2000-02-07", first, 0)
    settings = {"data": tmp_path / "days", "budget": {"generations": 1}}
    evolve(out=tmp_path / "a", **settings)
    interrupted(tmp_path / "b", after=0, **settings)
    synth("2000-01-03" if first == 4 else "2000-03-06", added, 100)
    resume(tmp_path / "b")
    assert stored(tmp_path / "a") == stored(tmp_path / "b") and not mismatches(tmp_path / "a")


def test_a_campaign_from_before_a_rule_changed_names_the_rule(copied):
    edit(copied / "manifest.json", lambda lines: lines[0].update(revision=len(REVISIONS) - 1))
    assert not mismatches(copied)
    edit(copied / "ledger.jsonl", lambda lines: lines[0]["score"]["risk"].update(cost=0.5))
    assert REVISIONS[-1] in mismatches(copied)[-1] and REVISIONS[0] not in str(mismatches(copied))
    (copied / "result.json").unlink()
    with pytest.raises(StorageError, match="a rule has changed"):
        resume(copied)


def test_a_campaign_whose_splits_counted_a_break_as_time_is_refused(tmp_path, monkeypatch):
    day = SHORT.open()
    messages = day.messages()
    seconds = (messages.time - day.info.open_ns) / 1e9
    kept = (seconds < 5000) | (seconds > 5500)
    tape = Tape.build(day.info, messages._make(column[kept] for column in messages), day.book[kept])
    with monkeypatch.context() as earlier_rule:
        earlier_rule.setattr(Hours, "pauses_ns", lambda hours: hours.breaks_ns[:0])
        earlier_rule.setattr("harness_factory.campaign.store.manifest.REVISIONS", REVISIONS[:16])
        path = interrupted(tmp_path / "campaign", after=0, data=tape)
    pinned = Campaign.open(path).manifest.tapes[0].splits
    assert Dataset(tape).segments("test")[0].from_ns / 1e9 < pinned["validation"][1]
    with pytest.raises(
        StorageError, match=r"splits or fees of .* have changed.*halts and breaks do not count"
    ):
        resume(path, data=tape)
