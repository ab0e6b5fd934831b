"""The (δ, α)-priors."""
