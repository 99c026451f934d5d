"""Talks to a real slurmrestd, which serves one request on its standard input."""

import json


def _post(lab, path, body, user):
    old = lab.slurm_version < (23, 11)
    version, plugin = ("v0.0.38", "v0.0.38") if old else ("v0.0.40", "slurmctld")
    payload = json.dumps(body)
    head = [
        f"POST /slurm/{version}{path} HTTP/1.1",
        "Accept: application/json",
        "Content-Type: application/json",
        f"Content-Length: {len(payload)}",
    ]
    # It takes the owner of its input for the caller, so the pipe must be the user's own.
    served = lab.run(
        ["sh", "-c", f"cat | slurmrestd -a rest_auth/local -s openapi/{plugin} | cat"],
        stdin="\r\n".join([*head, "", payload]),
        user=user,
    )
    _, _, reply = served.stdout.partition("\r\n\r\n")
    assert reply.startswith("{"), served
    return json.loads(reply)


def submit(lab, script, user, fields):
    folder = lab.folder(user)
    environment = lab.sandbox.environment(user)
    if lab.slurm_version >= (23, 11):
        environment = [f"{name}={value}" for name, value in environment.items()]
    job = {
        "current_working_directory": str(folder),
        "environment": environment,
        "standard_output": f"{folder}/rest.out",
        "standard_error": f"{folder}/rest.err",
    }
    return _post(lab, "/job/submit", {"script": script, "job": job | fields}, user)
