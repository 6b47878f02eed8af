"""Weighted nodes, quadrature rules and Beta arithmetic."""
