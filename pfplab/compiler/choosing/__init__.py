"""Choosing between the pass and draws, by measuring the pass against sampling."""
