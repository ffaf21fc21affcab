"""The models that a stage can fit."""
