"""Steps that come before a method: preparing values, and removing the effects of batches."""
