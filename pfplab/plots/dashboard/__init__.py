"""The explorer's picture: the data set on the left, one example on the right, and one of its layers beneath."""
