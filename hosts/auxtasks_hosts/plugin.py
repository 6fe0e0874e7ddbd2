"""The built-in hosts, encoders and MDPs, registered as any other package's would be. Each is imported on demand."""

from collections.abc import Callable
from typing import Any

from auxtasks import hookimpl


@hookimpl
def auxtasks_hosts() -> dict[str, Any]:
    from auxtasks_hosts.dqn.host import HOST as DQN
    from auxtasks_hosts.ppo.host import HOST as PPO
    from auxtasks_hosts.pretraining.host import HOST as PRETRAINING
    from auxtasks_hosts.tabular.host import TabularHost

    return {"dqn": DQN, "ppo": PPO, "pretrain": PRETRAINING, "tabular": TabularHost()}


@hookimpl
def auxtasks_encoders() -> dict[str, Callable[..., Any]]:
    from auxtasks_hosts.networks import encoders

    return {"mlp": encoders.mlp, "minatar": encoders.minatar, "nature": encoders.nature}


@hookimpl
def auxtasks_mdps() -> dict[str, Callable[..., Any]]:
    from auxtasks_hosts.mdp import generators

    return {
        "four_rooms": generators.four_rooms,
        "chain": generators.chain,
        "grid": generators.grid,
        "rooms": generators.rooms,
        "random": generators.random_mdp,
    }
