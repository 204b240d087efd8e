"""How much of a program's calls is kept."""

MOST_WAYS = 32  # Of calling one function.
MOST_VALUES_OF_NUMBERS = 4  # Among ways that differ only in a number, as under a schedule.
MOST_BYTES_OF_A_CALL = 256 << 20  # For its tensors, for each upstream, and for each pickle.
MOST_BYTES = 4 << 30
