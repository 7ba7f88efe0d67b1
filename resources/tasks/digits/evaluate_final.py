"""The final plane: the second half of the digits, which search never sees."""

from episodes import main

if __name__ == "__main__":
    main("final")
