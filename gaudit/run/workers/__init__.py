"""Worker processes, which run cases in parallel and keep a subject's crash or hang from costing any other case.

A `worker.Worker` owns one `process` at a time, and hears what it prints through a `relay`. The process itself runs the
functions of `inside`, at the head of a `family` that ends with the run.
"""
