"""The games and agents of the paper's Atari comparison, by name. Their settings are ours: it does not give its own."""

from typing import Any

from auxtasks.errors import UsageError, unknown
from auxtasks_hosts.dqn.settings import Settings

GAMES: dict[str, tuple[str, dict[str, Any]]] = {
    "montezuma_revenge": ("ALE/MontezumaRevenge-v5", {}),
    "pong": ("ALE/Pong-v5", {}),
    "sparse_pong": ("ALE/Pong-v5", {"sparse_rewards": True}),
    "ms_pacman": ("ALE/MsPacman-v5", {}),
    "seaquest": ("ALE/Seaquest-v5", {}),
    "qbert": ("ALE/Qbert-v5", {}),
}
"""Each game's env, and the settings that it changes."""

AGENTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "ddqn": ("q", ()),
    "ddqn_rc": ("q", ("random_cumulants(heads=10, form=difference, scale=1)",)),
    "ddqn_rem": ("q", ("rem",)),
    "ddqn_ensemble": ("q", ("ensemble",)),
    "qr_dqn": ("quantile", ()),
}
"""Each agent's main task and auxiliary tasks."""

AGENT_SETTINGS: dict[str, dict[str, Any]] = {"qr_dqn": {"learning_rate": 5e-5, "optimizer_epsilon": 3.125e-4}}
"""The settings that an agent changes. QR-DQN's are those of Adam in Dopamine's ``quantile.gin``."""


def preset(game: str, agent: str, settings: Settings | dict[str, Any] | None = None) -> dict[str, Any]:
    """The arguments of ``train`` for an agent on a game: ``train(**preset("pong", "ddqn_rc"), steps=...)``."""
    for kind, name, known in (("game", game, GAMES), ("agent", agent, AGENTS)):
        if name not in known:
            raise UsageError(unknown(kind, name, known))
    (env, changes), (main, tasks) = GAMES[game], AGENTS[agent]
    given = settings.given() if isinstance(settings, Settings) else settings or {}
    changes = changes | AGENT_SETTINGS.get(agent, {}) | given
    return {"env": env, "main": main, "tasks": tasks, "settings": Settings(**changes)}
