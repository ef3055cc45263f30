"""The figures, one to a module. `pfplab.figures.registry` says what each module must offer."""
