"""Find which of an encoder's weights lead into each of its named layers, and which lead out.

Encoders name their activations but not their wiring, so the wiring is read from the traced program.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
from jax import Array
from jax.extend.core import Literal

from auxtasks import PyTree


class Wiring(NamedTuple):
    """One layer's weights, as positions among the leaves of the encoder's parameters.

    Attributes:
        incoming: its kernel, its bias and the like. The last axis of each runs over its units.
        outgoing: the kernel of the layer above, or None if its units are features.
    """

    incoming: list[int]
    outgoing: int | None


def wiring_of_layers(
    activations: Callable[[PyTree, Array], tuple[Array, Mapping[str, Array]]], params: PyTree, obs: Array
) -> dict[str, Wiring]:
    """By name, each layer that is plainly wired: one kernel leads in, and it alone feeds the next, or the heads."""
    leaves = jax.tree.leaves(params)
    program, shapes = jax.make_jaxpr(activations, return_shape=True)(params, obs)
    sources, order_of_use = _sources(program.jaxpr, len(leaves))
    feature_sources, layer_sources = jax.tree.unflatten(jax.tree.structure(shapes), sources)
    stages = [*layer_sources.values(), feature_sources]

    def below(stage: frozenset[int]) -> frozenset[int]:
        return frozenset().union(*(other for other in stages if other < stage))

    def kernels_of(stage: frozenset[int]) -> list[int]:
        return [i for i in order_of_use if i in stage - below(stage) and leaves[i].ndim > 1]

    wiring = {}
    for name, stage in layer_sources.items():
        units = shapes[1][name].shape[-1]
        kernels = kernels_of(stage)
        if len(kernels) != 1 or leaves[kernels[0]].shape[-1] != units:
            continue
        # What is used before the kernel, such as the statistics of the observations, is no part of the layer.
        from_kernel_on = order_of_use[order_of_use.index(kernels[0]) :]
        incoming = [i for i in from_kernel_on if i in stage - below(stage) and leaves[i].shape[-1:] == (units,)]
        above = [kernel for other in stages if below(other) == stage for kernel in kernels_of(other)]
        if stage == feature_sources and shapes[0].shape[-1] == units:
            wiring[name] = Wiring(incoming, None)
        elif above and leaves[above[0]].shape[-2] % units == 0:
            wiring[name] = Wiring(incoming, above[0])
    return wiring


def _sources(jaxpr: PyTree, weights: int) -> tuple[list[frozenset[int]], list[int]]:
    """For each output, the weights on which it depends; and the weights in the order of their first use."""
    position = {variable: i for i, variable in enumerate(jaxpr.invars[:weights])}
    sources = {variable: frozenset([i]) for variable, i in position.items()}
    order_of_use: dict[int, None] = {}
    for equation in jaxpr.eqns:
        inputs = [variable for variable in equation.invars if not isinstance(variable, Literal)]
        order_of_use |= {position[variable]: None for variable in inputs if variable in position}
        joined = frozenset().union(*(sources.get(variable, ()) for variable in inputs))
        sources |= dict.fromkeys(equation.outvars, joined)
    return [sources.get(variable, frozenset()) for variable in jaxpr.outvars], list(order_of_use)
