"""Independently computed cases, through the real tasks and host. `--cases FILE` checks another file."""

import numpy as np

from auxtasks.metrics import UndefinedSubspace, grassmann_distance
from auxtasks_hosts import tabular
from auxtasks_hosts.mdp import MDP
from auxtasks_plugins import REM, Categorical, Ensemble, Quantile


def unless_undefined(compute, *arguments):
    try:
        return compute(*arguments)
    except UndefinedSubspace, tabular.Diverged:
        return None


def projector(basis):
    return None if basis is None else basis @ basis.T


def value_flow(inputs, expected):
    rules = {
        "td0": "td0",
        "nstep": f"n_step(steps={inputs['n_step']})",
        "td_lambda": f"td_lambda(trace={inputs['lambda']})",
        "monte_carlo": "monte_carlo",
    }
    problem = [inputs[name] for name in ("P", "R", "gamma", "V0", "t")]
    flows = {name: tabular.value_flow(*problem, rule) for name, rule in rules.items()}
    return {"V_pi": flows["td0"].limit} | {f"{name}_t": flow.values for name, flow in flows.items()}


def grassmann(inputs, expected):
    return {"distance": [unless_undefined(grassmann_distance, p["X"], p["Y"]) for p in inputs["pairs"].values()]}


def bases(inputs, expected):
    P, gamma = inputs["P"], inputs["gamma"]
    values = tabular.resolvent_singular_values(P, gamma)
    got = {"resolvent_singular_values": values}
    for K in inputs["K"]:
        rsbf = unless_undefined(tabular.rsbf, P, gamma, K)
        got[f"ebf_projector_K{K}"] = projector(unless_undefined(tabular.ebf, P, K))
        got[f"rsbf_projector_K{K}"] = projector(rsbf)
        # The least risk is defined even where the features that reach it are not unique.
        got[f"rsbf_risk_K{K}"] = np.sum(values[K:] ** 2) if rsbf is None else tabular.bayes_risk(P, gamma, rsbf)
    return got


def subspace_flow(inputs, expected):
    spans = tabular.subspace_flow(inputs["P"], inputs["gamma"], inputs["Phi0"], inputs["t"])
    ebf = unless_undefined(tabular.ebf, inputs["P"], spans.shape[2])
    distances = None if ebf is None else [grassmann_distance(span, ebf) for span in spans]
    return {"projector_t": [projector(span) for span in spans], "distance_t": distances}


def built_in(task):
    options = {"heads": np.shape(task["W"])[1], "gamma": task["gamma"]}
    if task["type"] == "quantile":
        return Quantile(kappa=task["kappa"], **options)
    if task["type"] == "categorical":
        return Categorical(low=task["support"][0], high=task["support"][-1], **options)
    if task["type"] == "td":
        return Ensemble(**options)
    for mixture in ("dirichlet", "uniform"):
        rem = REM(mixture=mixture, **options)
        if np.allclose(rem.coupling(None), task["second_moment"], rtol=1e-10, atol=0):
            return rem

    class GivenMixture(REM):
        def coupling(self, spec):
            return np.array(task["second_moment"])

    return GivenMixture(**options)


def head_flow(inputs, expected):
    # Each task's chain is one action of one MDP, and that task's policy always takes it.
    tasks, states = inputs["tasks"], len(inputs["Phi0"])
    rewards = np.array([task.get("R", np.zeros(states)) for task in tasks])
    weighted = [task["weight"] * built_in(task) for task in tasks]
    by_label = dict(zip(sum(weighted[1:], weighted[0]).labelled(), tasks, strict=True))
    flow = tabular.Flow(
        MDP.from_arrays([task["P"] for task in tasks], rewards),
        weighted,
        features=inputs["Phi0"],
        alpha=inputs["alpha"],
        beta=inputs["beta"],
        heads={label: task["W"] for label, task in by_label.items()},
        cumulants={label: task["cumulants"] for label, task in by_label.items() if "cumulants" in task},
        policies={label: np.full(states, action) for action, label in enumerate(by_label)},
    )
    result = flow.solve(inputs["t"], tolerance=1e-12, progress=False)
    linear = inputs["beta"] == 0 and all(task["type"] in ("td", "rem") for task in tasks)
    assert result.solver == ("exact" if linear else "ode")
    got = {"dPhi_dt_at_0": flow.velocity().features, "Phi_t": result.features}
    if "Phi_limit" in expected:
        got["Phi_limit"] = unless_undefined(lambda: flow.limit)
    return got | {f"W_t[{j}]": result.params[label]["kernel"] for j, label in enumerate(by_label)}


def transfer(inputs, expected):
    mdp = MDP.from_arrays(inputs["transitions"], inputs["rewards"])
    path = tabular.value_path(mdp, inputs["policy0"], inputs["gamma"])
    got = {"values": path.values}
    for name in ("ebf", "rsbf"):
        maps = tabular.transfer(path, name, inputs["K"])
        got |= {name: maps.angles, f"{name}_plus_v": maps.with_value}
    return got


KINDS = {kind.__name__: kind for kind in (value_flow, grassmann, bases, subspace_flow, head_flow, transfer)}


def with_nan(value):
    """null, at any depth, as NaN. A null that stands for a whole row fills it."""
    if isinstance(value, list) and value:
        return np.array(np.broadcast_arrays(*map(with_nan, value)))
    return np.array(np.nan if value is None else value, float)


def test_case(reference_case):
    results = KINDS[reference_case["kind"]](reference_case["inputs"], reference_case["expected"])
    for name, value in reference_case["expected"].items():
        got, expected = with_nan(results[name]), with_nan(value)
        if np.isnan(expected).all():
            assert np.isnan(got).all(), f"{name} must be reported as undefined"
            continue
        assert got.shape == expected.shape, name
        allowed = reference_case["tol"] * max(1, np.nanmax(np.abs(expected)))
        np.testing.assert_allclose(got, expected, rtol=0, atol=allowed, equal_nan=True, err_msg=name)
