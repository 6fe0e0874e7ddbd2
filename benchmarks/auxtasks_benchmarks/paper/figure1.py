"""Figure 1: the paths of value functions on two states."""

import numpy as np

from auxtasks.metrics import grassmann_distance
from auxtasks_benchmarks.paper.reproduction import Claim, Reproduction
from auxtasks_hosts.figures import new_figure, tidy
from auxtasks_hosts.tabular import value_flow

_TRANSITIONS = np.array([[0.6, 0.4], [0.3, 0.7]])
_REWARDS = np.array([1.0, 0.0])
_DISCOUNT = 0.9
_RULES = {"td0": "Temporal differences", "monte_carlo": "Monte Carlo"}


def make() -> Reproduction:
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False) + 0.1
    starts = 4 + 5 * np.array([np.cos(angles), np.sin(angles)])
    times = np.r_[0, np.geomspace(0.02, 100, 200)]
    flows = {rule: value_flow(_TRANSITIONS, _REWARDS, _DISCOUNT, starts, times, rule) for rule in _RULES}

    figure = new_figure(9, 4.6)
    for ax, (rule, flow) in zip(figure.subplots(1, 2, sharex=True, sharey=True), flows.items(), strict=True):
        ax.axline(flow.limit, slope=1, color="0.5", linestyle="--", linewidth=1, label="along the top EBF, (1, 1)")
        ax.plot(flow.values[:, 0], flow.values[:, 1], color="C0", linewidth=1.2)
        ax.plot(*starts, "o", color="C0", markersize=4, label="starts")
        ax.plot(*flow.limit, "*", color="C3", markersize=14, label="the true values")
        tidy(ax, title=_RULES[rule], xlabel="value of state 1", ylabel="value of state 2", aspect="equal")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)

    soon = np.searchsorted(times, 15)
    td, monte_carlo = flows["td0"].errors, flows["monte_carlo"].errors
    bent = max(grassmann_distance(error, [1, 1]) for error in td[soon].T)
    left = np.median(np.linalg.norm(td[soon], axis=0) / np.linalg.norm(td[0], axis=0))
    turned = max(map(grassmann_distance, monte_carlo[soon].T, monte_carlo[0].T, strict=True))
    final = max(np.abs(td[-1]).max(), np.abs(monte_carlo[-1]).max())
    claims = [
        Claim(
            "TD's error lines up with (1, 1) before it vanishes",
            f"at time {times[soon]:.0f} every error is within {bent:.1g} radians of it, with {left:.0%} of it left",
            bent < 0.01 and left > 0.05,
        ),
        Claim(
            "Monte Carlo travels in a straight line", f"no error has turned by over {turned:.0g} radians", turned < 1e-9
        ),
        Claim("Both converge to the true values", f"the largest error at time 100 is {final:.1g}", final < 1e-3),
    ]
    setting = f"Two states, P = {_TRANSITIONS.tolist()}, R = {_REWARDS.tolist()}, γ = {_DISCOUNT}; 12 starts."
    numbers = {"times": times, "true_values": flows["td0"].limit} | {rule: flow.values for rule, flow in flows.items()}
    return Reproduction(setting, claims, numbers, figure)
