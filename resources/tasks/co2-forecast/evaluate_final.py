"""The final plane: three gases that search never sees, from two starting points each."""

from pathlib import Path

from scoring import Episode, evaluate

RECORDS = Path(__file__).parent / "resources/final"

# In the order of the contract's final_reset_sequence.
EPISODES = [
    Episode(RECORDS / "ch4.csv", 2014),
    Episode(RECORDS / "ch4.csv", 2021),
    Episode(RECORDS / "n2o.csv", 2016),
    Episode(RECORDS / "n2o.csv", 2023),
    Episode(RECORDS / "sf6.csv", 2012),
    Episode(RECORDS / "sf6.csv", 2022),
]

if __name__ == "__main__":
    evaluate(EPISODES)
