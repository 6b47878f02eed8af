"""Other programs on the same work. Each is an optional install; docs/performance.md says how."""
