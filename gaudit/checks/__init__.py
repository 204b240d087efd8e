"""One file a question. Checks take a case and return results; they never print."""
