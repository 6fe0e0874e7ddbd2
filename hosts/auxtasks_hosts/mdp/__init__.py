"""Finite MDPs, for the exact flow and as envs for the DQN."""

from auxtasks_hosts.mdp.catalogue import load_mdp
from auxtasks_hosts.mdp.finite import MDP
from auxtasks_hosts.mdp.generators import chain, four_rooms, grid, random_mdp, rooms
from auxtasks_hosts.mdp.goal_transfer import goal_transfer
from auxtasks_hosts.mdp.maps import from_map
from auxtasks_hosts.mdp.planning import action_values, make_policy, policy_iteration, state_values

__all__ = [
    "MDP",
    "action_values",
    "chain",
    "four_rooms",
    "from_map",
    "goal_transfer",
    "grid",
    "load_mdp",
    "make_policy",
    "policy_iteration",
    "random_mdp",
    "rooms",
    "state_values",
]
