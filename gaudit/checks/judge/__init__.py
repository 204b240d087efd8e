"""From numbers to verdicts, under the rules of the policy."""
