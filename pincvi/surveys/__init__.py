"""Statistics of a population, with standard errors that follow its survey design."""
