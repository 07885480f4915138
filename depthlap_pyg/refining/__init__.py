"""Moving inferred rows by a model's own score or loss, as far as held-out edges say."""
