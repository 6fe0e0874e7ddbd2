"""The returns that normalise to 0 and to 1."""

import numpy as np

from auxtasks_hosts.mdp import MDP

_KNOWN = {
    # Random and human play, from dqn_zoo.
    "ALE/Pong-v5": (-20.7, 14.6),
    "ALE/MsPacman-v5": (307.3, 6951.6),
    "ALE/Seaquest-v5": (68.4, 42054.7),
    "ALE/Qbert-v5": (163.9, 13455.0),
    "ALE/MontezumaRevenge-v5": (0.0, 4753.3),
    "ALE/Breakout-v5": (1.7, 30.5),
    # Random play, and the return at which gymnasium calls the env solved.
    "CartPole-v1": (22.0, 475.0),
    "Acrobot-v1": (-500.0, -100.0),
    "MountainCar-v0": (-200.0, -110.0),
    # Random play, and the PPO of Stable-Baselines3's zoo.
    "Pendulum-v1": (-1225.0, -172.0),
}
_MOST_WORK = 10**9


def reference_scores(env: str | MDP | None, time_limit: int) -> tuple[float, float] | None:
    """For an id, those on record. For an MDP, the exact returns of uniform and of optimal play.

    None are on record for an id with options, or for an env that has no id.
    """
    if env is None:
        return None
    if isinstance(env, str):
        return None if time_limit else _KNOWN.get(env.removeprefix("gymnax/"))
    mdp, horizon = env.episodic(), time_limit or env.time_limit
    if horizon * len(mdp.state) > _MOST_WORK:
        return None
    pair, returns = mdp.state * mdp.num_actions + mdp.action, []
    for choose in (np.mean, np.max):
        values = np.zeros(mdp.num_states)
        for _ in range(horizon):
            outcomes = mdp.probability * (mdp.reward + mdp.continues * values[mdp.next_state])
            values = choose(np.bincount(pair, outcomes).reshape(mdp.num_states, -1), axis=1)
        returns.append(float(mdp.start @ values))
    return (returns[0], returns[1]) if returns[1] > returns[0] + 1e-9 else None
