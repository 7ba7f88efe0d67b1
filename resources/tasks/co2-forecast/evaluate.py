"""The search plane: carbon dioxide, from five starting points."""

from pathlib import Path

from scoring import Episode, evaluate

CO2 = Path(__file__).parent / "resources/search/co2.csv"

# In the order of the contract's search_reset_sequence.
EPISODES = [Episode(CO2, year) for year in (1995, 2000, 2005, 2010, 2020)]

if __name__ == "__main__":
    evaluate(EPISODES)
