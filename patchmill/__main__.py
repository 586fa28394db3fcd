"""`python -m patchmill`."""

from patchmill.cli import main

if __name__ == "__main__":
    main()
