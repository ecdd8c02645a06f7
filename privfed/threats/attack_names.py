"""The attacks that a study can name."""

MODEL_ATTACKS = {"loss": 0, "lira": 4, "lira-offline": 4, "rmia": 2, "rmia-offline": 2}
RATIO_ATTACKS = ("local-models", "trajectory")
TRANSCRIPT_ATTACKS = {
    **dict.fromkeys(("fedmia-loss", "fedmia-cosine", "prompt-loss"), 0),
    **dict.fromkeys(RATIO_ATTACKS, 2),
    **dict.fromkeys(("synthetic-set", "logits", "class-vectors", "embeddings"), 4),
}
WHOLE_CLIENT = "whole-client"
LEAST_SHADOWS = {**MODEL_ATTACKS, **TRANSCRIPT_ATTACKS, WHOLE_CLIENT: 4}

INVERSION_ATTACKS = ("analytic", "labels", "cosine")
BATCH_ATTACKS = ("batch", "multi-step", "imprint")
WARM_UP = "warm-up"
EAVESDROPPING_ATTACKS = ("nearest-record", "classes")

DEFAULT_ATTACKS = (*MODEL_ATTACKS, *TRANSCRIPT_ATTACKS, *INVERSION_ATTACKS, *EAVESDROPPING_ATTACKS)
ALL_ATTACKS = (*DEFAULT_ATTACKS, WHOLE_CLIENT, *BATCH_ATTACKS, WARM_UP)
