"""Running a graph: plans, the executor seam, and prefetching."""
