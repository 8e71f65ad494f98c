"""Every type of detector, in every scope and mode, with small state so that tests are quick."""

SCOPED = ("mahalanobis", "lof", "distance", "grubbs", "robust_z")
RIVER = {
    "HalfSpaceTrees": {"n_trees": 10, "height": 6, "window_size": 100},
    "LODA": {"n_random_cuts": 20},
    "LocalOutlierFactor": {"n_neighbors": 3, "window_size": 64},
    "OneClassSVM": {},
    "ADWIN": {},
    "KSWIN": {},
    "PageHinkley": {},
}
VARIANTS = {
    "auto": {"type": "auto"},
    **{f"{kind}-cumulative": {"type": kind} for kind in ("mahalanobis", "grubbs")},
    **{f"{kind}-cumulative": {"type": kind, "sample": 256} for kind in ("lof", "distance", "robust_z")},
    **{f"{kind}-sliding": {"type": kind, "window": 200} for kind in SCOPED},
    "mixture": {"type": "mixture"},
    "mixture-hellinger": {"type": "mixture", "score": "hellinger"},
    "smartsifter": {"type": "smartsifter"},
    "smartsifter-hellinger": {"type": "smartsifter", "score": "hellinger"},
    "changefinder-mixture": {"type": "changefinder"},
    "changefinder-sdar": {"type": "changefinder", "learner": "sdar"},
    **{f"river-{model}": {"type": "river", "model": model, "params": params} for model, params in RIVER.items()},
}
