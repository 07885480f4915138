"""Growing a trained model in place."""
