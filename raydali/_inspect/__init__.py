"""Looking into datasets and pipelines: what the `raydali` commands and `preview` do."""
