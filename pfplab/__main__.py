"""``python -m pfplab`` is the ``pfplab`` command."""

from pfplab.cli import main

if __name__ == "__main__":
    main()
