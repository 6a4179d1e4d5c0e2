"""The code that computes each operator."""
