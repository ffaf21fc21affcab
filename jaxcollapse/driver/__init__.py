"""The driver: batches, devices, progress and saving."""
