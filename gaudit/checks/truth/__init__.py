"""The true gradient of a case: from a graph, a reference, or the subject in a wider dtype."""
