"""From a case to its result: establish the truth, measure, judge, explain. Nothing here prints."""
