"""Subjects that are made of another subject, and change what goes into it or comes out."""
