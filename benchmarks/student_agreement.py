"""The student against the shipped labels, on episodes that it never saw, and its CPU time for a frame."""

import time
from types import SimpleNamespace

import numpy as np

from llmens.situations.label_sheet import LabelledFrames, labelled_envs, shipped_labels
from llmens.situations.labellers.student import fit_student, held_out_agreement


def milliseconds_a_frame(taught: LabelledFrames) -> float:
    """One frame a call and already decoded, as in play."""
    student = fit_student(taught)
    live = [SimpleNamespace(frame=snapshot.frame) for snapshot in taught.snapshots] * 5
    started = time.process_time()
    for snapshot in live:
        student.label([snapshot])
    return 1000 * (time.process_time() - started) / len(live)


def main() -> None:
    print("| Game | Right, of frames in each situation | Balanced accuracy | 95% interval | Kappa | CPU ms a frame |")
    print("|---|---|---|---|---|---|")
    for env_name in labelled_envs():
        taught = shipped_labels(env_name)
        found = held_out_agreement(taught, np.random.default_rng(0))
        assert found is not None
        counts = ", ".join(
            f"{situation.name} {row[index]}/{sum(row)}"
            for index, (situation, row) in enumerate(zip(taught.situations, found.confusion, strict=True))
        )
        print(
            f"| {env_name} | {counts} | {found.balanced_accuracy:.1%} | {found.low:.0%} to {found.high:.0%} "
            f"| {found.kappa:.2f} | {milliseconds_a_frame(taught):.2f} |"
        )


if __name__ == "__main__":
    main()
