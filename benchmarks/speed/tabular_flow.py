"""Time the tabular host: each task, its exact solver against SciPy, and its growth with the number of states."""

import concurrent.futures
import contextlib
import multiprocessing
import resource
import statistics
import sys
import time
import timeit

import numpy as np
from scipy.integrate import solve_ivp

from auxtasks import Registry, Unsupported
from auxtasks.output import progress_bar, show, table
from auxtasks_hosts.mdp import load_mdp
from auxtasks_hosts.tabular import Flow, ebf, rsbf
from auxtasks_plugins import RandomCumulants

FEATURES, HEADS, TIME, DISCOUNT = 10, 200, 100.0, 0.9
TASK = RandomCumulants(heads=HEADS)
FAMILIES = {
    "grid": ("grid(rows=80, columns=125)", "grid(rows=250, columns=400)"),
    "rooms with an exit": ("rooms(rows=4, columns=5, size=22)", "rooms(rows=10, columns=20, size=22)"),
    "random graph": ("random(states=5000)", "random(states=50000)"),
}


def seconds(function: object) -> float:
    return statistics.median(timeit.repeat(function, number=1, repeat=5))


def against_scipy(name: str) -> list[list]:
    mdp = load_mdp(name)
    cumulants = np.random.default_rng(1).normal(size=(mdp.num_states, HEADS))

    def set_up() -> Flow:
        return Flow(mdp, TASK, features=FEATURES, cumulants={"random_cumulants": cumulants})

    flow = set_up()
    start, heads, discounted = (
        flow.start.features,
        flow.start.params["random_cumulants"]["kernel"],
        DISCOUNT * flow.transitions,
    )

    def formula(_: float, vector: np.ndarray) -> np.ndarray:
        outputs = vector.reshape(start.shape) @ heads
        return ((cumulants + discounted @ outputs - outputs) @ heads.T).ravel()

    def scipy_solve(method: str, tolerance: float) -> np.ndarray:
        return solve_ivp(formula, (0, TIME), start.ravel(), method, [TIME], rtol=tolerance, atol=tolerance).y

    # The reference takes each eigenvector of WWᵀ and of the symmetric P on its own.
    (speeds, directions), (values, modes) = np.linalg.eigh(heads @ heads.T), np.linalg.eigh(discounted.toarray())
    rates = np.outer(1 - values, speeds)
    limit = modes.T @ cumulants @ heads.T @ directions / rates
    truth = modes @ (limit + np.exp(-TIME * rates) * (modes.T @ start @ directions - limit)) @ directions.T

    def error(features: np.ndarray) -> float:
        return np.abs(features.ravel() - truth.ravel()).max() / np.abs(truth).max()

    solver, whole = seconds(lambda: flow.solve([TIME])), seconds(lambda: set_up().solve([TIME]))
    our_error, rows = error(flow.solve([TIME]).features), []
    for wanted in (1e-12, 1e-8):
        # SciPy gets its fastest method, at the loosest tolerance that is accurate enough.
        choices = [
            next(
                (
                    (method, tol)
                    for tol in wanted * np.logspace(2, -1.5, 8)
                    if error(scipy_solve(method, tol)) <= wanted
                ),
                None,
            )
            for method in ("RK45", "DOP853")
        ]
        theirs = min(seconds(lambda choice=choice: scipy_solve(*choice)) for choice in choices if choice)
        rows.append(
            [
                mdp.num_states,
                our_error,
                1e3 * solver,
                1e3 * whole,
                wanted,
                1e3 * theirs,
                theirs / solver,
                theirs / whole,
            ]
        )
    return rows


def at_scale(name: str) -> list:
    marks = [time.perf_counter()]
    mdp = load_mdp(name).episodic() if name.startswith("rooms") else load_mdp(name)
    flow = Flow(mdp, TASK, features=FEATURES)
    flow.solve(TIME, progress=False)
    marks.append(time.perf_counter())
    # A random graph's eigenvalues come in pairs, and one dimension in two would cut a pair.
    for find in (lambda K: ebf(flow.transitions, K), lambda K: rsbf(flow.transitions, DISCOUNT, K)):
        try:
            find(FEATURES)
        except ValueError:
            find(FEATURES + 1)
        marks.append(time.perf_counter())
    return [
        mdp.num_states,
        *np.diff(marks),
        marks[-1] - marks[0],
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    ]


def each_task() -> list[list]:
    rows = []
    for name in progress_bar(True, iterable=Registry().tasks):
        began = time.perf_counter()
        with contextlib.suppress(Unsupported):
            rows.append([name, Flow("four_rooms", name).solve(progress=False).solver, time.perf_counter() - began])
    return rows


def main() -> None:
    show([table(["on four rooms", "solver", "seconds, with compilation"], each_task())], sys.stdout)

    rows = [row for name in ("four_rooms", "grid(rows=50, columns=50)") for row in against_scipy(name)]
    header = ["states", "our error", "solve, ms", "with set-up", "SciPy's error", "SciPy, ms", "ratio", "with set-up"]
    show([table(header, rows)], sys.stdout)

    rows = []
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for family, names in progress_bar(True, iterable=FAMILIES.items()):
            small, large = fresh.map(at_scale, names)
            rows += [[family, *small, ""], ["", *large, large[-2] / small[-2]]]
    show([table(["MDP", "states", "flow, s", "EBFs", "RSBFs", "all", "peak GB", "growth"], rows)], sys.stdout)


if __name__ == "__main__":
    main()
