"""Prints `patients.json`: six trials of each of simglucose's 30 virtual patients.

pip install simglucose==0.2.11 'setuptools<80'    # it imports pkg_resources
python simulate.py > patients.json
"""

import csv
import hashlib
import itertools
import json
from dataclasses import asdict, dataclass
from types import SimpleNamespace

import numpy as np
from simglucose.patient import t1dpatient  # type: ignore[import-not-found]
from simglucose.sensor.cgm import CGMSensor  # type: ignore[import-not-found]

MINUTES = 360
# The sensor's noise is drawn this often, and only interpolated in between.
MINUTES_BETWEEN_READINGS = 15
INTERVENTIONS = 4


@dataclass(frozen=True)
class Action:
    meal_g: int
    meal_min: int
    bolus_u: float
    bolus_min: int


PASSIVE = [Action(30, 30, 0.0, 30), Action(50, 60, 0.0, 60)]
MENU = [
    Action(meal, minute, bolus, minute + delay)
    for meal, minute, bolus, delay in itertools.product(
        [20, 40, 60], [30, 60, 90], [0.5, 1.0, 1.5], [-30, 0, 30]
    )
]


def seed_of(label: str) -> int:
    return int(hashlib.sha256(label.encode()).hexdigest()[:8], 16)


def actions_of(name: str) -> list[Action]:
    """Drawn as Kernaut's exporter draws them, from a menu of our own."""
    generator = np.random.default_rng(seed_of(f"kernaut-glucose-v1|{name}"))
    return PASSIVE + [MENU[i] for i in generator.choice(len(MENU), INTERVENTIONS, replace=False)]


def trial(row: dict[str, str], action: Action, seed: int) -> dict[str, object]:
    """Starts from the patient's steady state, on the basal insulin that keeps it."""
    numbers = {key: float(value) for key, value in row.items() if key != "Name"}
    start = np.array([value for key, value in numbers.items() if key.startswith("x0_")])
    # The model reads these at every step, which from a pandas row takes most of its time.
    parameters = SimpleNamespace(Name=row["Name"], **numbers)
    patient = t1dpatient.T1DPatient(parameters, init_state=start)
    sensor = CGMSensor.withName("GuardianRT", seed=seed)
    basal = parameters.u2ss * parameters.BW / 6000

    readings, inputs = [sensor.measure(patient)], []
    for minute in range(MINUTES):
        meal = action.meal_g if minute == action.meal_min else 0
        bolus = action.bolus_u if minute == action.bolus_min else 0
        if meal or bolus:
            inputs.append([minute, meal, round(basal, 4), bolus])
        patient.step(t1dpatient.Action(CHO=meal, insulin=basal + bolus))
        readings.append(sensor.measure(patient))
    times = range(0, MINUTES + 1, MINUTES_BETWEEN_READINGS)
    return {
        "times_min": list(times),
        "cgm_mg_dl": [round(float(readings[minute]), 1) for minute in times],
        "minute_inputs": inputs,
    }


def line_of(row: dict[str, str]) -> str:
    name = row["Name"]
    actions = actions_of(name)
    trials = [trial(row, action, seed_of(f"{name}|{i}")) for i, action in enumerate(actions)]
    record = {"actions": [asdict(action) for action in actions], "training": trials}
    return f'"{name}":' + json.dumps(record, separators=(",", ":"))


def main() -> None:
    with open(t1dpatient.PATIENT_PARA_FILE, newline="") as file:
        print("{\n" + ",\n".join(map(line_of, csv.DictReader(file))) + "\n}")


if __name__ == "__main__":
    main()
