"""A network as a folder that needs only a C compiler. docs/deployment.md describes it."""
