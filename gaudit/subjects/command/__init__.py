"""A program in any language as a subject. `subject` is the way in."""
