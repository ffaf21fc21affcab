"""The settings with the lowest predicted risk."""
