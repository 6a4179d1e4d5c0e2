"""The graph that operators build, the values on its edges, and the passes over it."""
