"""The explorer: its inputs, its numbers, the code that repeats them, and the widget."""
