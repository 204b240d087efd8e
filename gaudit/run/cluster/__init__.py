"""`--scheduler`: running cases on a Dask cluster whose machines have gaudit, and see the files under the same paths.

The `client` sends chunks of cases to the functions of `remote`. There each thread of a Dask worker hands them to a
worker process of ours, so that crashes, timeouts and the evidence are just as in a local run, and no subject can take
the cluster down.
"""
