"""The environment in which BLAS uses one thread. It must be set before NumPy loads, so this imports only `os`."""

import os

ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
USERS_BLAS_THREADS = {name: os.environ.get(name) for name in ONE_BLAS_THREAD}  # A watched program gets these back.
