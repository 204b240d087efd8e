"""The user's terminal: its streams and signals, and a progress bar."""
