"""The curvature of the log posterior: dense, or as blocks plus low rank."""
