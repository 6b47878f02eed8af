"""Reductions over people's nodes: in closed form for a built-in model, and by Pyro's trace for any program."""
