"""The built-in encoders, and the adapters that turn any Flax module into one."""
