"""Readers that turn files into arrays. None of them executes a file's content."""
