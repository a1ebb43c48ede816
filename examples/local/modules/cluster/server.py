"""Start, await or stop a background server whose files are in FOLDER.

server.py start FOLDER '["program", "argument", ...]'
server.py wait FOLDER https://address/path
server.py stop FOLDER program
"""

import fcntl
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import time
import urllib.request
from pathlib import Path


def start(folder: Path, command: list[str]) -> None:
    name = command[0]
    if not shutil.which(name):
        sys.exit(f"{name} is not on PATH")
    stop(folder, name)
    folder.mkdir(parents=True, exist_ok=True)
    log_path = folder / f"{name}.log"
    with (folder / f"{name}.pid").open("w") as pid_file, log_path.open("w") as log:
        # The server inherits this lock, which is therefore held exactly as long as it lives.
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        server = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[pid_file.fileno()],
            start_new_session=True,
        )
        pid_file.write(str(server.pid))
    try:
        server.wait(timeout=1)
    except subprocess.TimeoutExpired:
        return
    sys.exit(f"{name} exited at once:\n{log_path.read_text()[-2000:]}")


def wait(folder: Path, url: str) -> None:
    trust = ssl.create_default_context(cafile=folder / "authority.crt")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    direct = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
    )
    deadline = time.monotonic() + 180
    while True:
        try:
            direct.open(url, timeout=10).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                sys.exit(f"{url} does not answer: {error}. The logs are in {folder}.")
            time.sleep(0.25)


def stop(folder: Path, name: str) -> None:
    pid_path = folder / f"{name}.pid"
    if not pid_path.exists():
        return
    with pid_path.open() as pid_file:
        try:
            fcntl.flock(pid_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # Its data is thrown away, so there is nothing for it to save.
            os.kill(int(pid_file.read()), signal.SIGKILL)
            fcntl.flock(pid_file, fcntl.LOCK_EX)
    pid_path.unlink()
    shutil.rmtree(folder / f"{name}.data", ignore_errors=True)


if __name__ == "__main__":
    action, folder, argument = sys.argv[1:]
    if action == "start":
        start(Path(folder), json.loads(argument))
    elif action == "wait":
        wait(Path(folder), argument)
    else:
        stop(Path(folder), argument)
