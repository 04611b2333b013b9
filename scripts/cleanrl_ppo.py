"""PPO on the native vector environment, in one file that reads from top to bottom, in the manner of CleanRL.

It needs torch, and nothing of this project but the environment. Copy it, and change what you like.
"""

import gymnasium as gym
import numpy as np
import torch
import typer
from torch import nn
from torch.distributions import Categorical

import lob_gym


def perceptron(inputs: int, outputs: int, last_gain: float) -> nn.Sequential:
    """Build a network with two hidden layers, initialised orthogonally as is usual for PPO."""
    layers = [nn.Linear(inputs, 64), nn.Linear(64, 64), nn.Linear(64, outputs)]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, last_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


def main(
    env_id: str = "LOBExecution-v0",
    data: str | None = None,
    total_steps: int = 1_000_000,
    num_envs: int = 1024,
    num_steps: int = 16,
    learning_rate: float = 2e-3,
    gae_lambda: float = 0.8,
    epochs: int = 4,
    minibatches: int = 8,
    clip: float = 0.2,
    entropy_weight: float = 0.01,
    value_weight: float = 0.5,
    eval_episodes: int = 20_000,
    seed: int = 0,
) -> None:
    """Train on the train split, and print the greedy policy's cost on the validation split."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    dataset = lob_gym.Dataset(data)
    envs = gym.make_vec(env_id, num_envs, data=dataset, split="train")
    assert isinstance(envs.single_action_space, gym.spaces.Discrete)

    def inputs(observations: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(observations).asinh()  # a fixed scaling, so there is no normaliser to save

    state = inputs(envs.reset(seed=seed)[0])
    actor = perceptron(state.shape[1], int(envs.single_action_space.n), 0.01)
    critic = perceptron(state.shape[1], 1, 1.0)
    parameters = [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(parameters, learning_rate, eps=1e-5)

    states = torch.zeros(num_steps, *state.shape)
    actions = torch.zeros(num_steps, num_envs, dtype=torch.long)
    log_probs, rewards, ended, advantages = torch.zeros(4, num_steps, num_envs)
    values = torch.zeros(num_steps + 1, num_envs)
    iterations = max(1, total_steps // (num_envs * num_steps))

    for iteration in range(iterations):
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - iteration / iterations)

        # Play. A lane that ends is reset in the same step, and no episode is ever truncated.
        costs = []
        with torch.no_grad():
            for step in range(num_steps):
                policy = Categorical(logits=actor(state))
                states[step] = state
                actions[step] = policy.sample()
                values[step] = critic(state)[:, 0]
                log_probs[step] = policy.log_prob(actions[step])
                observations, reward, terminated, _, info = envs.step(actions[step].numpy())
                rewards[step] = torch.as_tensor(reward)
                ended[step] = torch.as_tensor(terminated)
                state = inputs(observations)
                if terminated.any():
                    costs += info["final_info"]["shortfall_bps"][terminated].tolist()
            values[-1] = critic(state)[:, 0]

        # Generalised advantages, with no discount: a cost is the same whenever in the episode it is paid.
        next_advantage = torch.zeros(num_envs)
        for step in reversed(range(num_steps)):
            goes_on = 1 - ended[step]
            td_error = rewards[step] + goes_on * values[step + 1] - values[step]
            advantages[step] = td_error + gae_lambda * goes_on * next_advantage
            next_advantage = advantages[step]
        returns = advantages + values[:-1]

        # Learn.
        batch = [tensor.flatten(0, 1) for tensor in (states, actions, log_probs, advantages, returns)]
        for _epoch in range(epochs):
            for rows in torch.randperm(num_steps * num_envs).chunk(minibatches):
                seen, played, old_log_probs, gains, targets = (tensor[rows] for tensor in batch)
                policy = Categorical(logits=actor(seen))
                ratios = (policy.log_prob(played) - old_log_probs).exp()
                gains = (gains - gains.mean()) / (gains.std(correction=0) + 1e-8)
                objective = torch.minimum(ratios * gains, ratios.clamp(1 - clip, 1 + clip) * gains).mean()
                value_loss = (critic(seen)[:, 0] - targets).square().mean()
                loss = -objective - entropy_weight * policy.entropy().mean() + value_weight * value_loss
                optimizer.zero_grad()
                loss.backward()
                for network in (actor, critic):
                    nn.utils.clip_grad_norm_(network.parameters(), 0.5)
                optimizer.step()
        if costs and iteration % max(1, iterations // 10) == 0:
            print(
                f"step {(iteration + 1) * num_envs * num_steps:>10,}  training cost {np.mean(costs):7.3f} bps"
            )

    # Score each lane's first episode alone: counting all that end would favour the short ones.
    envs = gym.make_vec(env_id, eval_episodes, data=dataset, split="validation")
    observations, _ = envs.reset(seed=seed)
    first_costs = np.full(eval_episodes, np.nan)
    while np.isnan(first_costs).any():
        with torch.no_grad():
            greedy_actions = actor(inputs(observations)).argmax(1)
        observations, _, terminated, _, info = envs.step(greedy_actions.numpy())
        first_to_end = terminated & np.isnan(first_costs)
        first_costs[first_to_end] = info["shortfall_bps"][first_to_end]
    print(f"validation cost {first_costs.mean():.3f} bps")


if __name__ == "__main__":
    try:
        typer.run(main)
    except lob_gym.LobGymError as error:
        raise SystemExit(f"error: {error}") from None
