"""What turns a table into a picture or LaTeX. An edit here computes nothing again."""
