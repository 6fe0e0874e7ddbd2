"""Any encoder, ours or a user's, as a pair of pure functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
from flax import linen, nnx
from jax import Array

from auxtasks import PyTree, Registry, UsageError
from auxtasks.calls import construct, parse_call
from auxtasks.fingerprints import code_digest, lasting_repr
from auxtasks_hosts.dqn.convolution import convolve

EncoderLike: TypeAlias = nnx.Module | linen.Module | Callable[[tuple[int, ...], nnx.Rngs], nnx.Module]


class Network(NamedTuple):
    """``init(key)`` gives nested dicts of arrays, and ``apply(params, obs)`` features or (features, layers)."""

    init: Callable[[Array], PyTree]
    apply: Callable[[PyTree, Array], Any]
    feature_dim: int


def as_network(encoder: EncoderLike, obs: Array) -> Network:
    """Check an encoder on a batch of observations, without running it."""
    try:
        init, apply = _from_linen(encoder, obs) if isinstance(encoder, linen.Module) else _from_nnx(encoder, obs)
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


def describe(encoder: EncoderLike | str, shapes: PyTree, registry: Registry) -> dict[str, Any]:
    """What tells a user's encoder from another."""
    if isinstance(encoder, str):
        call = parse_call(encoder, "encoder")
        options = ", ".join(f"{name}={value!r}" for name, value in sorted(call.options.items()))
        return describe(registry.encoders[call.name], shapes, registry) | {"spec": f"{call.name}({options})"}
    settings = lasting_repr(encoder) if isinstance(encoder, linen.Module) else None
    return {"code": code_digest(encoder), "settings": settings, "shapes": [x.shape for x in jax.tree.leaves(shapes)]}


def _stateful(kinds: set[str]) -> UsageError:
    # Under plain jit such state would silently stand still: one dropout mask, or the first batch statistics.
    return UsageError(
        f"the encoder holds state that is no parameter ({', '.join(sorted(kinds))}), as BatchNorm and Dropout do. "
        "Use layers without any, such as LayerNorm."
    )


def _from_linen(module: linen.Module, obs: Array) -> tuple[Any, Any]:
    def init(key: Array) -> PyTree:
        variables = dict(module.init(key, obs[:1]))
        if kinds := variables.keys() - {"params"}:
            raise _stateful(kinds)
        return variables.get("params", {})

    def hasten(method: Callable[..., Any], arguments: Any, options: Any, context: Any) -> Any:
        if isinstance(context.module, linen.Conv) and context.module.conv_general_dilated is None:
            # A bound layer is Linen's own short-lived copy, so the user's module is left as it was.
            object.__setattr__(context.module, "conv_general_dilated", convolve)
        return method(*arguments, **options)

    def apply(params: PyTree, obs: Array) -> Any:
        with linen.intercept_methods(hasten):
            return module.apply({"params": params}, obs)

    return init, apply


def _from_nnx(encoder: Any, obs: Array) -> tuple[Any, Any]:
    def build(key: Array) -> nnx.Module:
        return nnx.clone(encoder) if isinstance(encoder, nnx.Module) else encoder(obs.shape[1:], nnx.Rngs(key))

    outline = nnx.eval_shape(lambda: build(jax.random.key(0)))
    for _, layer in nnx.iter_modules(outline):
        if isinstance(layer, nnx.Conv) and layer.conv_general_dilated is jax.lax.conv_general_dilated:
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
