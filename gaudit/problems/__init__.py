"""From a case as it is stated to concrete inputs and a recorded graph."""
