import os

# The tests run side by side, and each library's idle threads would spin on the other tests' cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
