"""Plain records that every layer shares. Nothing here computes a gradient or prints."""
