"""Populations: how mastery is distributed over people."""
