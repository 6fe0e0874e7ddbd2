"""The work that auxtasks and its peers are timed on, and how each side is started.

Each run is a fresh process with no compiled programs kept. Ours is the `auxtasks` command, as a user types it.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from peers import python_of
from processes import timed

HERE = Path(__file__).parent
SCRIPTS = {"rejax": "run_rejax.py", "sb3": "run_sb3.py", "sbx": "run_sb3.py", "by hand": "run_by_hand.py"}
AGENTS = {
    "dqn": {
        "num_envs": 4,
        "update_every": 4,
        "target_every": 500,
        "warmup": 1000,
        "replay_size": 50_000,
        "batch_size": 64,
    },
    "ppo": {"num_envs": 8, "rollout_steps": 128, "epochs": 4, "minibatches": 4},
}
# rejax has no sticky actions, and its loss is the squared one.
REJAX = {"host": "dqn", "peers": ["rejax"], "flags": "--hidden 64 64 --loss mse --sticky-actions 0"}
# These use plain DQN, the Huber loss and a clipped gradient. Random actions need no network, so few are taken.
SB3 = {
    "host": "dqn",
    "peers": ["sb3"],
    "epsilon": 0.05,
    "flags": "--main q(double=False) --loss huber --clip-gradient 10 --epsilon 0.05 --epsilon-steps 0",
}
# Both peers give the actor and the critic a network each.
PPO = {"host": "ppo", "peers": ["rejax"], "flags": "--hidden 64 64 --separate-encoders --sticky-actions 0"}
_WORKLOADS = {
    "cartpole": REJAX | {"env": "gymnax/CartPole-v1", "peers": ["rejax", "by hand"], "steps": 300_000},
    "seeds": REJAX | {"env": "gymnax/CartPole-v1", "steps": 100_000, "seeds": 8},
    "minatar": REJAX | {"env": "gymnax/Breakout-MinAtar", "batch_size": 32, "steps": 200_000},
    "gymnasium": SB3 | {"env": "CartPole-v1", "peers": ["sb3", "sbx"], "steps": 40_000},
    "pong": SB3 | {"env": "ALE/Pong-v5", "batch_size": 32, "warmup": 100, "steps": 3000},
    "ppo cartpole": PPO | {"env": "gymnax/CartPole-v1", "steps": 1_024_000},
    "ppo pendulum": PPO | {"env": "gymnax/Pendulum-v1", "steps": 1_024_000},
    "ppo minatar": PPO
    | {"env": "gymnax/Breakout-MinAtar", "flags": PPO["flags"] + " --no-layer-norm", "steps": 512_000},
    "ppo gymnasium": PPO | {"env": "CartPole-v1", "peers": ["sb3"], "steps": 102_400},
}
WORKLOADS = {name: AGENTS[work["host"]] | work for name, work in _WORKLOADS.items()}


def ours(work: dict, at_once: int = 1) -> dict:
    """Time our command. A study's speed is that of one of its calls, times the calls that run ``at_once``."""
    flags = [f"--{name.replace('_', '-')}={work[name]}" for name in [*AGENTS[work["host"]], "env", "steps"]]
    flags += ["--host", work["host"], *work["flags"].split(), "--eval-episodes", "1", "--json"]
    if "seeds" in work:
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as study:
            print(f"contenders = []\nseeds = {work['seeds']}", file=study, flush=True)
            result = timed([sys.executable, "-m", "auxtasks", "compare", study.name, *flags])
        runs = [run["metrics"] for run in result["runs"]]
        speed = statistics.harmonic_mean(run["steps_per_second"] for run in runs) * min(at_once, len(runs))
        result |= {"steps_per_second": speed, "updates": runs[0]["updates"]}
    else:
        result = timed([sys.executable, "-m", "auxtasks", "train", *flags])
    # The warm-up's time counts against us, and its steps do not count for us.
    return result | {"steps_per_second": result["steps_per_second"] * (1 - work.get("warmup", 0) / work["steps"])}


def theirs(work: dict, peer: str, python: str | Path | None = None) -> dict:
    """Time a peer, by default in a virtual environment of its own."""
    return timed([python or python_of(peer), HERE / SCRIPTS[peer], json.dumps(work | {"peer": peer})])
