"""A Python framework that one file describes as a subject. `subject` is the way in."""
