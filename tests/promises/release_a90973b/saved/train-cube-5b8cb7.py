"""The call that `gaudit watch` saw, as a function of its tensors."""

import importlib
import sys
from pathlib import Path

import jax

sys.path[:0] = [str(Path(__file__).resolve().parent / folder) for folder in ['..']]
modules = {name: importlib.import_module(name) for name in ['train']}


def call(x):
    result = modules['train'].cube(x)
    outputs = [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array)]
    return outputs[0]
