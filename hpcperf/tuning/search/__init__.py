"""A memetic search for Pareto fronts. Its modules need pymoo, except `variables`."""
