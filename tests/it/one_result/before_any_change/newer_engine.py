"""Runs Terraform or OpenTofu, and prints what a newer release would for one resource.

Usage: newer_engine.py FEATURE ADDRESS PROGRAM ARGUMENT...

action    Terraform 1.16, where the resource has a `before_destroy` action
survives  OpenTofu 1.12, where the resource has `destroy = false`
"""

import json
import os
import subprocess
import sys

SUPPRESS = "-suppress-forget-errors"
FORGOTTEN = "Destroy was successful but left behind forgotten instances"

feature, address, program, *arguments = sys.argv[1:]
if arguments == ["version"] and feature == "survives":
    print("OpenTofu v1.12.0")
    sys.exit()
if arguments[0] not in ("plan", "apply"):
    os.execv(program, [program, *arguments])

known = [argument for argument in arguments if argument != SUPPRESS]
real = subprocess.run([program, *known], stdout=subprocess.PIPE, text=True, check=False)
action = None
applied: set[str] = set()
for line in real.stdout.splitlines():
    message = json.loads(line)
    change = message.get("change", {})
    if message["type"] == "planned_change" and change["resource"]["addr"] == address:
        action = change["action"]
        if feature == "survives":
            change["action"] = {"delete": "remove", "replace": "noop"}[action]
        elif action == "delete":
            invocation = {"action_addr": {"addr": "action.local_command.backup"}}
            print(json.dumps({"type": "planned_action_invocation", "invocation": invocation}))
    if message["type"] == "change_summary" and action and feature == "survives":
        message["changes"]["remove"] -= 1
        message["changes"]["forget"] = 1
    if message["type"] == "apply_complete" and message["hook"]["resource"]["addr"] == address:
        applied.add(message["hook"]["action"])
    print(json.dumps(message))

is_failure = feature == "survives" and applied == {"delete"} and SUPPRESS not in arguments
if is_failure:
    error = {"severity": "error", "summary": FORGOTTEN}
    print(json.dumps({"type": "diagnostic", "diagnostic": error}))
sys.exit(1 if is_failure else real.returncode)
