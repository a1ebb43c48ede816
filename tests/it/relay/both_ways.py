"""Stand in for Terraform, and make each relayed call plainly too: `both_ways.py FOLDER COMMAND...`.

FOLDER gets `N-KIND.relayed` and `N-KIND.plain`: what `show` has printed, or plain `show -json` of
each plan, or its errors. stagectl sees only the relayed call.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

folder, program, subcommand, *flags = sys.argv[1:]
if subcommand.startswith("-chdir="):
    os.chdir(subcommand.removeprefix("-chdir="))
    subcommand, *flags = flags
if "-out" in flags:
    at = flags.index("-out")
    flags[at : at + 2] = [f"-out={flags[at + 1]}"]
attached = json.loads(os.environ.get("TF_REATTACH_PROVIDERS", "{}"))
own = {name: it for name, it in attached.items() if "/relay-" not in it["Addr"]["String"]}
out = next((flag for flag in flags if flag.startswith("-out=")), None)
if own == attached or not (out or subcommand == "show"):
    os.execv(program, [program, subcommand, *flags])

plainly = {**os.environ, "TF_REATTACH_PROVIDERS": json.dumps(own)}
modes = [flag for flag in flags if flag in ("-destroy", "-refresh-only")]
stem = Path(folder, f"{os.getpid()}-{subcommand}{''.join(modes)}")


def run(words: list[str], environment: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([program, *words], env=environment, stdout=subprocess.PIPE, check=False)


def errors(log: bytes) -> str:
    messages = [json.loads(line) for line in log.splitlines()]
    return str(sorted(str(it["diagnostic"]) for it in messages if it["@level"] == "error"))


relayed = run([subcommand, *flags], dict(os.environ))
other = [f"{flag}-plain" if flag == out else flag for flag in flags]
plain = run([subcommand, *other], plainly)
for ending, call, plan in ((".relayed", relayed, f"{out}"), (".plain", plain, f"{out}-plain")):
    has_plan = out and call.returncode in (0, 2)
    shown = run(["show", "-json", plan.removeprefix("-out=")], plainly) if has_plan else call
    text = errors(call.stdout) if out and not has_plan else shown.stdout.decode()
    stem.with_suffix(ending).write_text(text)
sys.stdout.buffer.write(relayed.stdout)
sys.exit(relayed.returncode)
