"""The witness that needs no gradient code: differences of a function's own values."""
