"""Ways to integrate people out: a grid that all share, or importance sampling."""
