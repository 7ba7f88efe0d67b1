"""The search plane: the first half of the digits."""

from episodes import main

if __name__ == "__main__":
    main("search")
