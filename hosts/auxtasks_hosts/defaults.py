"""The hosts that are used unless the user names others."""

TRAINING_HOST = "dqn"
STUDY_HOSTS = ("tabular", TRAINING_HOST)
