"""Fits with weights, clusters, groups or anchors."""
