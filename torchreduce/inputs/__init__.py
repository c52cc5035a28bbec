"""Every check of what users pass in: data in `tables`, arguments in `rules` and `parameters`."""
