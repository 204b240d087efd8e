"""A wrong function in a child process of each kind."""

import multiprocessing
import os
import subprocess
import sys

from squares import square, step


def use(name):
    step(square(name, lambda ctx: 3))


if __name__ == "__main__":
    for method in "fork", "spawn":
        child = multiprocessing.get_context(method).Process(target=use, args=[f"Wrong_{method}"])
        child.start()
        child.join()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(use, ["Wrong_pool"])
    environment = {"PYTHONPATH": os.path.dirname(__file__)}
    subprocess.run([sys.executable, "-c", "import children; children.use('Wrong_bare')"], env=environment, check=True)
    if not os.fork():
        use("Killed")
        os.kill(os.getpid(), 9)
    os.wait()
    subprocess.run([sys.executable, "-I", "-c", "import time, torch; time.sleep(2)"], check=True)
