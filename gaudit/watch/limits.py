"""How much of a program's calls each of its processes keeps."""

MOST_WAYS = 64  # Of calling one function.
MOST_VALUES_OF_NUMBERS = 16  # Among ways that differ only in a number, as under a schedule.
MOST_SIZES = 16  # Of one way, counting each combination of sizes and switches.
MOST_STATES = 4  # Of the numbers and strings that a way's objects hold. They may be counters, so more are no loss.
MOST_OTHER_CALLS, MOST_BYTES_OF_ANOTHER_CALL = 8, 4 << 20  # Of one size, that are only made again.
MOST_BYTES_OF_A_CALL = 256 << 20  # For its inputs, for its outputs, and for its upstreams.
MOST_BYTES = 4 << 30
SHARE_OF_FREE_MEMORY = 0.25  # That the copies may take.
