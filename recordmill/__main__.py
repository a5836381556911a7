"""`python -m recordmill` is `recordmill`."""

from recordmill.cli import main

if __name__ == "__main__":
    main()
