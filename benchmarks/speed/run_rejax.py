"""One timed run of rejax's Double DQN or PPO. Compilation is left out of its speed."""

import json
import sys
import time

import jax
from rejax import DQN, PPO

work = json.loads(sys.argv[1])
shared = {
    "env": work["env"].removeprefix("gymnax/"),
    "agent_kwargs": {"activation": "relu"},
    "num_envs": work["num_envs"],
    "total_timesteps": work["steps"],
    "eval_freq": work["steps"],
    "skip_initial_evaluation": True,
    "learning_rate": 5e-4,
}
if work["host"] == "ppo":
    agent = PPO.create(
        num_steps=work["rollout_steps"],
        num_epochs=work["epochs"],
        num_minibatches=work["minibatches"],
        normalize_observations="MinAtar" not in work["env"],
        **shared,
    )
else:
    agent = DQN.create(
        num_epochs=work["num_envs"] // work["update_every"],
        buffer_size=work["replay_size"],
        fill_buffer=work["warmup"],
        batch_size=work["batch_size"],
        target_update_freq=work["target_every"],
        polyak=0.0,
        ddqn=True,
        **shared,
    )
agent = agent.replace(eval_callback=lambda *_: 0)
seeds, key = work.get("seeds", 1), jax.random.PRNGKey(0)
function, key = (jax.vmap(agent.train), jax.random.split(key, seeds)) if seeds > 1 else (agent.train, key)
train = jax.jit(function).lower(key).compile()
began = time.perf_counter()
state, _ = jax.block_until_ready(train(key))
seconds = time.perf_counter() - began
learner = state.actor_ts if work["host"] == "ppo" else state.q_ts
print(json.dumps({"steps_per_second": int(state.global_step.sum()) / seconds, "updates": int(learner.step.max())}))
