"""`--repro`: a failure as the smallest spec that still gives the same finding.

The `shrinker` tries `simplifications`, after cutting down `models`, and hands what still fails to the `spec_writer`.
"""
