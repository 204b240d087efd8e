"""A `command` subject that doubles x, after running the Python statements in a request's `args.before`."""

import json
import os
import sys


def doubled(tensor):
    return {"shape": tensor["shape"], "data": [2 * float(value) for value in tensor["data"]]}


def answer(request, **fields):
    print(json.dumps({"id": request["id"], **fields}), flush=True)


for line in sys.stdin:
    request = json.loads(line)
    with open("pids.txt", "a") as log:
        print(os.getpid(), file=log)
    exec(request["args"].get("before", ""))
    if not request["args"].get("silent"):
        grad = request["upstream"] and {"x": doubled(request["upstream"])}
        answer(request, output=doubled(request["inputs"]["x"]), grad=grad)
    exec(request["args"].get("after", ""))
