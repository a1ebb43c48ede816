"""Be the node of the cluster whose `admin.json` is in the current folder: `node.py PROGRAMS`.

kubelet and containerd run in user, mount and process namespaces of their own, and in the test's
network. They see the kernel's settings and control groups read-only, and write only to memory.
"""

import ctypes
import hashlib
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC = 0x20000, 0x4000000, 0x8000000
CLONE_NEWUSER, CLONE_NEWPID = 0x10000000, 0x20000000
PR_SET_PDEATHSIG = 1

IMAGE = "images.test/busybox:1"
SLEEP = ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]
HOME = Path("/run/node")
SOCKET = "/run/containerd/containerd.sock"

CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{HOME}", conf_dir = "{HOME}/networks" }}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{HOME}/runtime" }}
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "featureGates": {"KubeletInUserNamespace": True, "DynamicResourceAllocation": False},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    # For logs. Only the test's own network namespace reaches it.
    "address": "127.0.0.1",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "healthzPort": 0,
    "evictionHard": {"memory.available": "0%"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "nodeStatusUpdateFrequency": "2s",
    "resolvConf": "",
    "volumePluginDir": f"{HOME}/volume-plugins",
}

# containerd insists on an address for each pod, though nothing here connects to one.
NETWORK = {"cniVersion": "1.0.0", "name": "none", "plugins": [{"type": "loopback"}]}
ADDRESS = {
    "cniVersion": "1.0.0",
    "interfaces": [{"name": "eth0"}],
    "ips": [{"interface": 0, "address": "192.0.2.2/24"}],
}

# The namespace has one group, so terminals cannot belong to group 5.
RUNTIME = """
for word; do
  [ "$before" = --bundle ] && sed -i 's/,"gid=5"//' "$word/config.json"
  before=$word
done
exec runc --rootless=true "$@"
"""

libc = ctypes.CDLL(None, use_errno=True)


def unshare() -> None:
    user, group = os.getuid(), os.getgid()
    if libc.unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUTS | CLONE_NEWIPC):
        raise OSError(ctypes.get_errno(), "a user namespace is not permitted")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def mount(*arguments: str) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def shield_the_machine() -> None:
    """kubelet sets kernel tunables and runc makes control groups, which root may do even here."""
    mount("--make-rprivate", "/")
    mount("-t", "proc", "proc", "/proc")
    mount("--bind", "/proc/sys", "/proc/sys")
    points = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for point in points:
        if point == "/proc/sys" or point.startswith("/sys/fs/cgroup"):
            mount("-o", "remount,bind,ro", point)
    for folder in ("/run", "/var/lib", "/var/log"):
        mount("-t", "tmpfs", "tmpfs", folder)
    mount("--make-rshared", "/")


def archive(files: dict[str, bytes], links: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return buffer.getvalue()


def image(busybox: Path) -> bytes:
    """An image of busybox alone, as `docker save` would write it."""
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    links = {f"bin/{applet}": "busybox" for applet in applets if applet != "busybox"}
    layer = archive({"bin/busybox": busybox.read_bytes()}, links)
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "config": {"Env": ["PATH=/bin"], "Cmd": SLEEP},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    texts = {"config.json": json.dumps(config), "manifest.json": json.dumps(manifest)}
    return archive({"layer.tar": layer} | {name: text.encode() for name, text in texts.items()}, {})


def write(name: str, text: str) -> Path:
    path = HOME / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def serve(programs: Path) -> None:
    """Run until containerd or kubelet ends."""
    shield_the_machine()
    write("networks/none.conflist", json.dumps(NETWORK))
    write("loopback", f"#!/bin/sh\ncat >/dev/null\necho '{json.dumps(ADDRESS)}'\n")
    write("runtime", f"#!/bin/sh{RUNTIME}")
    containerd = subprocess.Popen(["containerd", "--config", write("containerd.toml", CONTAINERD)])
    while not Path(SOCKET).exists() and containerd.poll() is None:
        time.sleep(0.05)
    load = ["ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=native", "-"]
    subprocess.run(load, input=image(programs / "busybox"), check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = write("kubelet.json", json.dumps(KUBELET | {"port": port}))
    flags = ["--kubeconfig=admin.json", "--hostname-override=node", f"--config={config}"]
    kubelet = subprocess.Popen(["kubelet", *flags])
    while os.wait()[0] not in (containerd.pid, kubelet.pid):
        pass


def main(programs: Path) -> None:
    if sys.platform != "linux":
        sys.exit("Pods need Linux.")
    os.environ["PATH"] = os.pathsep.join([str(programs), "/usr/bin", "/bin"])
    try:
        unshare()
    except OSError as error:
        sys.exit(f"Pods need user, mount and process namespaces: {error}")
    if os.fork():
        os.wait()
    else:
        # When the first process of a namespace exits, the kernel ends all the others.
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        serve(programs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
