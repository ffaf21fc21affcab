"""Samplers that have the law of the literal process, and draw far less than it does."""
