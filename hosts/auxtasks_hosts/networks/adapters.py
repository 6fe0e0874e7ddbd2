"""Any encoder, ours or a user's, as a pair of pure functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from flax import linen, nnx
from jax import Array

from auxtasks import PyTree, Registry, UsageError
from auxtasks.calls import construct, parse_call
from auxtasks_hosts.cpu.convolution import convolve
from auxtasks_hosts.networks.encoders import Conv

type EncoderLike = nnx.Module | linen.Module | Callable[[tuple[int, ...], nnx.Rngs], nnx.Module]


class Network(NamedTuple):
    """``init(key)`` gives nested dicts of arrays, and ``apply(params, obs)`` features or (features, layers)."""

    init: Callable[[Array], PyTree]
    apply: Callable[[PyTree, Array], Any]
    feature_dim: int


def as_network(encoder: EncoderLike, obs: Array, fast_convolutions: bool = True) -> Network:
    """Check an encoder on a batch of observations, without running it."""
    try:
        adapt = _from_linen if is_linen_module(encoder) else _from_nnx
        init, apply = adapt(encoder, obs, fast_convolutions)
        encoded = jax.eval_shape(lambda key: apply(init(key), obs), jax.random.key(0))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"the encoder fails on observations of shape {obs.shape}: {error}") from error
    features = encoded[0] if isinstance(encoded, tuple) else encoded
    if features.ndim != 2 or len(features) != len(obs):
        raise UsageError(f"the encoder must turn {obs.shape} into features of ({len(obs)}, K), not {features.shape}")
    return Network(init, apply, features.shape[1])


def by_name(spec: str, registry: Registry) -> EncoderLike:
    """A registered encoder, from a spec such as ``nature(width=256)``."""
    call = parse_call(spec, "encoder")
    factory = registry.encoders[call.name]
    if isinstance(factory, type) and issubclass(factory, linen.Module):
        return construct(factory, call)
    return lambda obs_shape, rngs: construct(factory, call, obs_shape, rngs)


def is_linen_module(encoder: Any) -> bool:
    return isinstance(encoder, linen.Module)


def _stateful(kinds: set[str]) -> UsageError:
    # Under plain jit such state would silently stand still: one dropout mask, or the first batch statistics.
    return UsageError(
        f"the encoder holds state that is no parameter ({', '.join(sorted(kinds))}), as BatchNorm and Dropout do. "
        "Use layers without any, such as LayerNorm."
    )


def _from_linen(module: Any, obs: Array, fast_convolutions: bool) -> tuple[Any, Any]:
    def init(key: Array) -> PyTree:
        variables = dict(module.init(key, obs[:1]))
        if kinds := variables.keys() - {"params"}:
            raise _stateful(kinds)
        return variables.get("params", {})

    def use_fast_path(method: Callable[..., Any], arguments: Any, options: Any, context: Any) -> Any:
        is_plain_convolution = isinstance(context.module, linen.Conv) and context.module.conv_general_dilated is None
        if fast_convolutions and is_plain_convolution:
            # A bound layer is Linen's own short-lived copy, so the user's module is left as it was.
            object.__setattr__(context.module, "conv_general_dilated", convolve)
        return method(*arguments, **options)

    def apply(params: PyTree, obs: Array) -> Any:
        with linen.intercept_methods(use_fast_path):
            return module.apply({"params": params}, obs)

    return init, apply


def _from_nnx(encoder: Any, obs: Array, fast_convolutions: bool) -> tuple[Any, Any]:
    def build(key: Array) -> nnx.Module:
        return nnx.clone(encoder) if isinstance(encoder, nnx.Module) else encoder(obs.shape[1:], nnx.Rngs(key))

    outline = nnx.eval_shape(lambda: build(jax.random.key(0)))
    for _, layer in nnx.iter_modules(outline):
        if not (fast_convolutions and isinstance(layer, nnx.Conv | Conv)):
            continue
        if layer.conv_general_dilated is jax.lax.conv_general_dilated:
            layer.conv_general_dilated = convolve
    graph, shapes = nnx.split(outline)
    if kinds := {
        type(variable).__name__ for _, variable in nnx.to_flat_state(shapes) if not isinstance(variable, nnx.Param)
    }:
        raise _stateful(kinds)
    structure = jax.tree.structure(shapes)

    # Parameters travel as plain dicts, since NNX's own containers are slow to flatten at each call.
    def apply(params: PyTree, obs: Array) -> Any:
        return nnx.merge(graph, jax.tree.unflatten(structure, jax.tree.leaves(params)))(obs)

    return lambda key: nnx.to_pure_dict(nnx.state(build(key))), apply
