"""Batches, devices and hosts."""
