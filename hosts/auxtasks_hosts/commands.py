"""``auxtasks flow``, ``train``, ``pretrain`` and ``collect``. The hosts are imported only when a command runs."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from auxtasks import hookimpl
from auxtasks.cli import Command
from auxtasks.devices import Device, leave_gpus_alone
from auxtasks.errors import UsageError
from auxtasks.output import Printout, table
from auxtasks_hosts.cpu import tune_allocator
from auxtasks_hosts.defaults import PRETRAINING_HOST, TRAINING_HOST
from auxtasks_hosts.envs.settings import OF_TRANSITIONS, EnvSettings
from auxtasks_hosts.flags import CommandWithSettings
from auxtasks_hosts.progress import busy

Specs = Annotated[tyro.conf.UseAppendAction[tuple[str, ...]], tyro.conf.arg(metavar="SPEC")]


def find_local_envs(*envs: Any) -> None:
    """Let ``my_module:MyEnv-v0`` find a module in the working folder, as it would from a script there."""
    if any(isinstance(env, str) and ":" in env for env in envs):
        sys.path.append(str(Path.cwd()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class FlowCommand(Command):
    """Follow the exact flow of features under some tasks, on a finite MDP."""

    mdp: str = "four_rooms"
    """four_rooms, chain, grid, rooms or random, with options as in "chain(slip=0.2)"; a toy-text env;
    or a .npz or map file."""
    task: Specs = ()
    """A weighted sum of tasks, such as "ensemble + 0.5*random_cumulants(heads=20)". Repeats add up. By default q."""
    out: Path | None = None
    """A folder for the numbers and the picture."""
    time: float = 50.0
    """How long to follow the flow."""
    features: int = 4
    """The number of features, K."""
    policy: str = "uniform"
    """uniform, optimal, "epsilon_greedy(epsilon=0.1)", or a .npy file."""
    discount: float = 0.9
    """In [0, 1)."""
    weighting: Path | None = None
    """A .npy file with a weight for each state. By default all count equally."""
    episodic: tyro.conf.FlagCreatePairsOff[bool] = False
    """Terminate at a grid's goals and holes, as its env does, instead of walking on."""
    alpha: float = 1.0
    """The features' learning rate."""
    beta: float | None = None
    """The heads' learning rate. By default value heads stay frozen, and others learn at 1/states."""
    scaling: Literal["sum", "mean"] = "sum"
    """Heads of variance 1/M with their losses summed, or of variance 1 with their losses averaged."""
    rule: str = "td0"
    """Value tasks' targets: td0, "n_step(steps=3)", "td_lambda(trace=0.7)" or monte_carlo."""
    solver: Literal["auto", "exact", "ode", "stepped"] = "auto"
    """By default the most accurate one that suits the tasks."""
    tolerance: float = 1e-9
    """The ODE solver's relative error in a step."""
    step: float = 0.02
    """The stepped solver's longest step."""
    seed: int = 0
    """Draws the first features, the heads and the cumulants."""

    def run(self) -> Printout:
        find_local_envs(self.mdp)
        leave_gpus_alone()
        from auxtasks import Registry
        from auxtasks_hosts.mdp import load_mdp
        from auxtasks_hosts.mdp.planning import read_array
        from auxtasks_hosts.tabular import flow

        registry = Registry(self.plugin)
        mdp = load_mdp(self.mdp, registry)
        passed = "features policy discount alpha beta scaling rule solver tolerance step seed out"
        result = flow(
            mdp.episodic() if self.episodic else mdp,
            self.task or "q",
            self.time,
            weighting=self.weighting and read_array(self.weighting),
            registry=registry,
            **{name: getattr(self, name) for name in passed.split()},
        )
        return result.printout()


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingCommand(CommandWithSettings):
    """The flags and the report of any command that trains one agent."""

    steps: int = 200_000
    """Agent steps, summed over envs."""
    seed: int = 0
    """Decides every random choice."""
    out: Path | None = None
    """A folder for the log, the checkpoints and a picture."""
    tensorboard: tyro.conf.FlagCreatePairsOff[bool] = False
    """Also write the log for TensorBoard."""
    encoder_from: Annotated[Path | None, tyro.conf.arg(metavar="RUN")] = None
    """Start from the encoder of this run or pretraining, architecture and weights alike."""
    data: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Learn from this dataset instead of playing: a .npz file, or a Minari dataset's folder or local id."""
    device: Device = "auto"
    """Where to train. By default a GPU is used only for large images, such as Atari's."""

    def train(
        self,
        host_name: str,
        env_id: str | None,
        main: Any,
        tasks: Any,
        settings: dict[str, Any],
        encoder: str | None = None,
    ) -> Printout:
        tune_allocator()
        find_local_envs(env_id or "")
        if self.device == "cpu" or (self.device == "auto" and (env_id or "").startswith(("tabular/", "gymnax/"))):
            leave_gpus_alone()
        from auxtasks import Registry, RunConfig
        from auxtasks.main_policy import main_task
        from auxtasks.registry import resolve

        registry = Registry(self.plugin)
        host = registry.hosts[host_name]
        found = (None, None) if env_id is None else host.find_env(env_id, registry)
        if found is None:
            raise UsageError(
                f"the {host_name} host cannot run on {env_id}. It needs an env such as tabular/four_rooms."
            )
        if self.data and not host.trains_an_agent:
            raise UsageError(f"the {host_name} host trains no agent, so it cannot learn from --data")
        config = RunConfig(
            env=found[1],
            steps=self.steps,
            main=resolve((), registry) if main == () else main_task(main or host.default_main, registry),
            tasks=resolve(tasks, registry),
            settings=host.settings.of(settings).given(),
            encoder=encoder,
            encoder_from=str(self.encoder_from) if self.encoder_from else None,
            data=self.data,
            device=self.device,
        )
        with busy(True, "setting up"):
            experiment = host.prepare(config, registry)
            experiment.require_room()
        return experiment.train(self.seed, self.out, self.tensorboard)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainCommand(TrainingCommand):
    """Train an agent with auxiliary tasks. The same command on the same --out resumes."""

    env: str
    """A gymnasium id (CartPole-v1, my_module:MyEnv-v0, ALE/Pong-v5), gymnax/ID, tabular/MDP or a plugin's env.
    Any of them takes options, as in "FrozenLake-v1(is_slippery=False)"."""
    host: Annotated[str, tyro.conf.arg(metavar="NAME")] = TRAINING_HOST
    """The algorithm. `auxtasks list` shows the hosts, and --help after --host shows that host's settings."""
    main: Annotated[str | None, tyro.conf.arg(metavar="SPEC")] = None
    """The task on whose values the agent acts. By default the host's own, which for DQN is q."""
    task: Specs = ()
    """A weighted sum of auxiliary tasks, such as "ensemble + 0.5*random_cumulants(heads=20)". Repeats add up."""
    encoder: Annotated[str | None, tyro.conf.arg(metavar="SPEC")] = None
    """A registered encoder, such as "nature(width=256)". By default one that suits the observations."""

    def run(self) -> Printout:
        return self.train(self.host, self.env, self.main, self.task, self.given_settings, self.encoder)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainCommand(TrainingCommand):
    """Train an encoder with tasks alone, on random play or a dataset. `train --encoder-from` starts from it."""

    env: str | None = None
    """Any env that `train` takes. With --data it may be left out."""
    task: Specs = ()
    """A weighted sum of tasks, such as "random_cumulants + 0.5*laplacian". Repeats add up."""
    encoder: Annotated[str | None, tyro.conf.arg(metavar="SPEC")] = None
    """A registered encoder, such as "nature(width=256)". By default one that suits the observations."""

    @classmethod
    def hosts_of(cls, arguments: Sequence[str]) -> Sequence[str]:
        return [PRETRAINING_HOST]

    def run(self) -> Printout:
        return self.train(PRETRAINING_HOST, self.env, (), self.task, self.given_settings, self.encoder)


def _env_flag(name: str) -> Any:
    return tyro.conf.arg(help=EnvSettings.declared[name].help, help_behavior_hint="(default: as in train)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectCommand(Command):
    """Save a dataset of random play, or of a finished run's policy, for `pretrain --data` and `train --data`."""

    env: str
    """Any env that `train` takes."""
    steps: int
    """How many transitions to save."""
    out: Annotated[Path, tyro.conf.arg(metavar="FILE.npz")]
    """A new file."""
    policy: Annotated[Path | None, tyro.conf.arg(metavar="RUN")] = None
    """Play this run's greedy policy, under that run's env settings. By default play is random."""
    epsilon: float | None = None
    """The policy's rate of random actions. By default 0."""
    seed: int = 0
    """Decides every random choice."""
    observation: Annotated[str | None, _env_flag("observation")] = None
    distractors: Annotated[int | None, _env_flag("distractors")] = None
    distractor_kind: Annotated[str | None, _env_flag("distractor_kind")] = None
    channel_axis: Annotated[str | None, _env_flag("channel_axis")] = None
    integers: Annotated[str | None, _env_flag("integers")] = None
    flatten_observations: Annotated[bool | None, _env_flag("flatten_observations")] = None
    action_masks: Annotated[bool | None, _env_flag("action_masks")] = None
    sticky_actions: Annotated[float | None, _env_flag("sticky_actions")] = None
    full_action_space: Annotated[bool | None, _env_flag("full_action_space")] = None
    time_limit: Annotated[int | None, _env_flag("time_limit")] = None

    def run(self) -> Printout:
        find_local_envs(self.env)
        from auxtasks import Registry
        from auxtasks_hosts.training import collect

        dataset = collect(
            self.env,
            steps=self.steps,
            out=self.out,
            policy=self.policy,
            epsilon=self.epsilon,
            seed=self.seed,
            settings={name: getattr(self, name) for name in OF_TRANSITIONS},
            registry=Registry(self.plugin),
        )
        returns = dataset.episode_returns()
        numbers = {
            "steps": len(dataset),
            "episodes": len(returns),
            "terminated_episodes": int(dataset.columns.terminals.sum()),
            "mean_return": returns.mean(),
        }
        heading = f"The policy of {self.policy} on {self.env}" if self.policy else f"Random play on {self.env}"
        rows = [(name.replace("_", " "), value) for name, value in numbers.items()]
        summary = {"env": self.env, "policy": self.policy, **numbers, "out": self.out}
        return Printout(summary, [heading, table(["measure", "value"], rows), f"Saved in {self.out}"])


@hookimpl
def auxtasks_commands() -> dict[str, type[Command]]:
    return {"flow": FlowCommand, "train": TrainCommand, "pretrain": PretrainCommand, "collect": CollectCommand}
