"""Prints what a framework gives beside what is right."""

import warnings

import numpy as np

warnings.simplefilter("ignore")


def show(name, compute, right, rtol=1e-3, atol=0):
    try:
        found = np.asarray(compute())
        is_right = found.shape == np.shape(right) and np.allclose(found, right, rtol, atol)
        text = f"gives {found.tolist()}"
    except Exception as error:
        is_right, text = False, f"raises {type(error).__name__}"
    print(f"{'right' if is_right else 'WRONG'} | {name} | {text}, and should give {np.asarray(right).tolist()}")
