"""The environment in which BLAS uses one thread. It must be set before NumPy loads, so this imports nothing."""

ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
