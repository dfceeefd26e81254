"""`python -m linsep` is the `linsep` command."""

from .cli import main

if __name__ == "__main__":
    main()
