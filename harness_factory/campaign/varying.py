"""Gives a finished campaign's saving at other latencies and fees: from its result, or by playing its test again."""

from baselines.comparison import Entry
from baselines.comparison.scoring import Bar, choose_static
from harness_factory.campaign.held_out.players import RecordingPlayer
from harness_factory.campaign.held_out.sweep import Sweep, Values, list_usual_values
from harness_factory.campaign.results.findings import EVOLVED
from harness_factory.campaign.results.sensitivity import Sensitivity
from harness_factory.campaign.store.answers import Recorder
from harness_factory.campaign.store.contents import FolderContents
from harness_factory.policies.policy import Policy
from harness_factory.trainers.effort import Effort
from lob_gym import Dataset, Market, Simulator
from lob_gym.data.panel import Holdout
from lob_gym.evaluation import spread_episodes
from lob_gym.evaluation.static import StaticPolicy


def find_stored(campaign: FolderContents, values: Values) -> Sensitivity | None:
    """Take the points from the result, if it has all that are asked for. No values means the usual ones."""
    stored = campaign.finished().sensitivity
    if stored is None:
        return None
    if not values:
        return stored if campaign.manifest.agent.effort.latencies >= Effort().latencies else None
    wanted = {(setting, value) for setting in values for value in values[setting]}
    if not wanted <= {(point.setting, point.value) for point in stored.points if not point.as_given}:
        return None
    points = [
        point
        for point in stored.points
        if (point.setting, point.value) in wanted or (point.as_given and point.setting in values)
    ]
    return Sensitivity(points=tuple(points))


def play_again(campaign: FolderContents, dataset: Dataset, policy: Policy, values: Values) -> Sensitivity:
    """Play the test's episodes with the saved policy. No opening is counted, as nothing is chosen by them."""
    manifest = campaign.manifest
    result = campaign.finished()
    simulator = Simulator(Market(dataset, "test"), manifest.brief.task)
    episodes = spread_episodes(simulator, manifest.agent.effort.test_starts, manifest.brief.seed)
    sweep = Sweep(
        simulator,
        Entry(EVOLVED, (policy.agent,), policy.view),
        RecordingPlayer(Recorder(), simulator, episodes),
        Bar(_choose_as_tested(simulator, manifest.agent.effort)),
        result.saving.rule_of(result.reaction) if result.saving else None,
    )
    return sweep.run(values or list_usual_values(simulator, Effort().latencies))


def _choose_as_tested(test: Simulator, effort: Effort) -> StaticPolicy:
    """Choose the static policy on the episodes that the campaign chose it on. On others, a close rival can win."""
    dataset = test.market.dataset
    if not effort.folds or isinstance(dataset, Holdout):
        return choose_static(test)
    before_test = Market(dataset, "train").followed_by(Market(dataset, "validation"))
    return StaticPolicy.chosen_on(Simulator(before_test, test.task))
