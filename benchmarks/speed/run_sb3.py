"""One timed run of Stable-Baselines3's DQN or PPO, or of SBX's.

Its speed is that after the first updates, which leaves out the warm-up and SBX's compilation.
"""

import importlib
import json
import sys
import time

import ale_py
import gymnasium
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

work = json.loads(sys.argv[1])
library = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[work["peer"]])


class Clock(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.marks: list[tuple[int, float]] = []

    def _on_step(self) -> bool:
        if self.num_timesteps >= work.get("warmup", 0) + 200 and not self.marks:
            self.marks.append((self.num_timesteps, time.perf_counter()))
        return True


if work["env"].startswith("ALE/"):
    gymnasium.register_envs(ale_py)
    # The wrapper skips frames, so the emulator must not.
    options = {"env_kwargs": {"frameskip": 1}, "wrapper_kwargs": {"noop_max": 0, "terminal_on_life_loss": False}}
    env, network = VecFrameStack(make_atari_env(work["env"], work["num_envs"], **options), 4), {"policy": "CnnPolicy"}
else:
    env = make_vec_env(work["env"], work["num_envs"])
    network = {"policy": "MlpPolicy", "policy_kwargs": {"net_arch": [64, 64]}}
if work["host"] == "ppo":
    batch_size = work["rollout_steps"] * work["num_envs"] // work["minibatches"]
    agent = library.PPO(
        env=env, n_steps=work["rollout_steps"], n_epochs=work["epochs"], batch_size=batch_size, seed=0, **network
    )
else:
    agent = library.DQN(
        env=env,
        buffer_size=work["replay_size"],
        learning_starts=work["warmup"],
        batch_size=work["batch_size"],
        train_freq=work["update_every"] // work["num_envs"],
        target_update_interval=work["target_every"],
        exploration_fraction=1e-9,
        exploration_final_eps=work["epsilon"],
        seed=0,
        **network,
    )
clock = Clock()
agent.learn(work["steps"], callback=clock)
step, began = clock.marks[0]
speed = (agent.num_timesteps - step) / (time.perf_counter() - began)
# Its PPO counts epochs.
updates = agent._n_updates * work.get("minibatches", 1)
print(json.dumps({"steps_per_second": speed, "updates": updates}))
