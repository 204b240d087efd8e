"RoundThrough": {allow: [spurious]} # A straight-through estimator.
