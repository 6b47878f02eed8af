"""The Pyro programs: populations, rules and item priors."""
