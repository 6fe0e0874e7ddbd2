"""The hosts that are used unless the user names others."""

TRAINING_HOST = "dqn"
PRETRAINING_HOST = "pretrain"
STUDY_HOSTS = ("tabular", TRAINING_HOST)
