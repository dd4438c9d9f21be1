"""General operators that are not specific to Guided Anchoring."""
