"""How often simulated vision models pass the exam, and after how many calls.

python -m benchmarks.exam_errors
"""

import numpy as np

from tests.situations import simulated_models as models

EXAMS = 1000
MODELS = {
    "Right on 95% of frames": models.right_on(0.95),
    "Right on 90%": models.right_on(0.9),
    "Right on 80%": models.right_on(0.8),
    "Guesses evenly": models.guessing,
    "Guesses, with a favourite answer": models.favourite,
    "One constant answer": models.constant,
    "Always the first option": models.first_option,
    "The first option on 70%, else right": models.mostly_first_option,
    "Unreadable": models.unreadable,
}
SHARES = {"2 situations": [0.6, 0.4], "3 situations": [0.6, 0.3, 0.1]}


def main() -> None:
    columns = [(name, known) for known in (True, False) for name in SHARES]
    heads = [f"{name}, {'known frames' if known else 'none known'}" for name, known in columns]
    print("| Model | " + " | ".join(heads) + " |\n|---" + "|--:" * len(columns) + "|")
    for model, choose in MODELS.items():
        cells = []
        for name, known in columns:
            exams = [models.examined(choose, SHARES[name], known=known, seed=seed) for seed in range(EXAMS)]
            passed, calls = np.mean([(result.passed, calls) for result, calls in exams], axis=0)
            cells.append(f"{passed:.1%} ({calls:.0f})")
        print(f"| {model} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
