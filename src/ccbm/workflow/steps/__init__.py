"""The steps that concept models and whole networks share."""
