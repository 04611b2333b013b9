"""Score a language model against the best constant action: evaluate_llm.py MODEL [--data PATH]"""

import argparse

from baselines.feature_models.fitting import fitted_on_train
from harness_factory import Harness
from harness_factory.budget import Budget
from harness_factory.llm.models import Models
from harness_factory.llm.settings import LLMSettings
from lob_gym import Market, Simulator
from lob_gym.evaluation import Arena, estimate, risk_of, spread_episodes
from lob_gym.evaluation.static import StaticPolicy, in_words
from lob_gym.tasks.task import REPLAY_CAVEAT

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="openai:MODEL, anthropic:MODEL or local:HUB_ID_OR_FOLDER")
parser.add_argument("--data", help="default: the synthetic tape")
parser.add_argument("--base-url", help="the model server, if not the provider's own")
parser.add_argument("--max-calls", type=int, default=40)
arguments = parser.parse_args()

harness = Harness(features=("SPREAD", "IMBALANCE"), offsets=("0", "1", "IMPROVE", "CROSS"))
models = Models(LLMSettings(base_url=arguments.base_url), Budget(calls=arguments.max_calls))
agent = models.agent(arguments.model, harness)

simulator = Simulator(Market(arguments.data, "validation"))
episodes = spread_episodes(simulator, models.affordable_starts(harness, simulator.task))
arena = Arena(simulator, fitted_on_train(harness.compile(), simulator))
run = arena.run(agent, episodes)

static = StaticPolicy.chosen_on(Simulator(Market(arguments.data, "train")))
gain = estimate(static.run(simulator, episodes).costs - run.costs, episodes["block"])
print(f"{len(episodes)} validation episodes of {simulator.market.label}; {simulator.terms}")
print(f"{agent.name}: {risk_of(arena, run)}")
print(f"Gain over {in_words(static.name(simulator, episodes))}: {gain:+.3f} bps. {REPLAY_CAVEAT}")
print(f"Used: {models.spend}. Paid this time: {models.paid}.")
