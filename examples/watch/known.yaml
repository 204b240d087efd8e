"RoundThrough": {xfail: a straight-through estimator}
