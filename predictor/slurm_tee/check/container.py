"""What an SGX job starts with: the engine, and the partition's own image."""

import os

from slurm_tee.check.subject import Findings, Subject, error


def check(subject: Subject) -> Findings:
    machine = subject.machine
    for name, row in subject.partitions.items():
        if row["protection"] != "sgx":
            continue
        engine, image = row["engine_path"], row["image"]
        if not (os.access(engine, os.X_OK) if engine else machine.program(row["engine"])):
            yield error(
                "engine-missing",
                f"partition {name} needs {engine or row['engine']}, which is not installed",
                "install it, or set engine and engine_path in tee.conf",
            )
        if image.startswith("/") and not os.path.exists(image):
            yield error(
                "container-missing",
                f"partition {name} has the image {image}, which this node does not see",
                "mount its file system, or mend image in tee.conf",
            )
