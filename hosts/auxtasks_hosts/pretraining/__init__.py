"""Train an encoder with tasks alone, on random play."""
