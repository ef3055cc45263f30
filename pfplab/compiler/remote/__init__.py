"""Runs compiled code on another machine, over TVM RPC."""
