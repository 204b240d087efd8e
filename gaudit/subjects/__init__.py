"""The implementations under audit, one file a kind, behind one small protocol."""
