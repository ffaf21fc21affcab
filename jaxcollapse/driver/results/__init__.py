"""The axes, the layout and the files of a result."""
