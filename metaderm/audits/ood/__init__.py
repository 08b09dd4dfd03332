"""Images that a model should not judge."""
