"""An emulated Debian machine with a live systemd, and a shell on its serial port."""

import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

from tests.broker import wait_until

PROJECT = Path(__file__).parents[1]
PACKAGES = "systemd,systemd-sysv,dbus,udev,linux-image-cloud-amd64,python3-venv,iproute2,curl"
GUEST_NETWORK = "ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0"
HOST = "10.0.2.100"  # this machine, as the guest sees it
PIP = "PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels"
PATIENCE = 1200  # seconds; an emulated processor is slow


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def build_disk(folder: Path) -> None:
    """Make a fresh disk with this checkout in /source. Debian is fetched only the first time."""
    root, disk = folder / "root", folder / "disk.img"
    if not (folder / "fetched").exists():
        _run("debootstrap", "--variant=minbase", f"--include={PACKAGES}", "bookworm", root)
        (folder / "fetched").touch()
    for stale in ("source", "wheels", "opt/rulwatch"):
        shutil.rmtree(root / stale, ignore_errors=True)
    for name in subprocess.check_output(["git", "ls-files"], cwd=PROJECT, text=True).splitlines():
        (root / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROJECT / name, root / "source" / name)

    # The dependencies go in from outside, since unpacking them under emulation takes ten minutes.
    wheels = ["--python-version", "3.11", "--only-binary", ":all:", "--dest", root / "wheels"]
    _run(sys.executable, "-m", "pip", "download", "-qq", *wheels, "hatchling", f"{PROJECT}[notify]")
    pip = f"env -i PATH=/usr/bin {PIP} /opt/rulwatch/bin/pip"
    install = f"{pip} install '/source[notify]'"
    steps = f"python3 -m venv /opt/rulwatch; {install}; {pip} uninstall -y rulwatch"
    _run("chroot", root, "/bin/sh", "-ec", f"PATH=/usr/bin; {steps}")

    (root / "etc/fstab").write_text("/dev/vda / ext4 defaults 0 1\n")
    (root / "etc/rc.local").write_text(f"#!/bin/sh\n{GUEST_NETWORK}\n")
    (root / "etc/rc.local").chmod(0o755)
    disk.unlink(missing_ok=True)
    _run("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "4G")


class Machine:
    """Boots the disk in `folder`. It can reach only `ports`, each of which leads to an address."""

    def __init__(self, folder: Path, ports: dict[int, str]) -> None:
        self._folder, self._ports = folder, ports

    def __enter__(self) -> Self:
        self.boot()
        return self

    def __exit__(self, *_: object) -> None:
        self.cut_power()

    def boot(self) -> None:
        folder, port = self._folder, self._folder / "shell"
        port.unlink(missing_ok=True)
        relays = ",".join(
            f"guestfwd=tcp:{HOST}:{number}-cmd:socat STDIO TCP:{address}"
            for number, address in self._ports.items()
        )
        options = {
            "-accel": "tcg",
            "-cpu": "max",
            "-m": "1024",
            "-display": "none",
            "-kernel": next(folder.glob("root/boot/vmlinuz-*")),
            "-initrd": next(folder.glob("root/boot/initrd.img-*")),
            "-append": "root=/dev/vda console=ttyS0 net.ifnames=0 systemd.debug_shell=ttyS1 quiet",
            "-drive": f"file={folder}/disk.img,format=raw,if=virtio",
            "-nic": f"user,model=virtio-net-pci,restrict=on,{relays}",
        }
        serial = ["-serial", f"file:{folder}/console", "-serial", f"unix:{port},server=on"]
        words = [str(word) for option in options.items() for word in option]
        self._qemu = subprocess.Popen(
            ["qemu-system-x86_64", *words, *serial], stderr=subprocess.DEVNULL
        )
        self._shell = socket.socket(socket.AF_UNIX)
        wait_until(lambda: not self._shell.connect_ex(str(port)), "the emulator")
        self._shell.settimeout(PATIENCE)
        self._read_until(r"# $")
        self.run("stty -echo; set +o emacs; PS1=; export SYSTEMD_PAGER= SYSTEMD_COLORS=0")

    def cut_power(self) -> None:
        """Whatever the guest has not sent to its disk is lost."""
        self._qemu.kill()
        self._qemu.wait()
        self._shell.close()

    def run(self, command: str) -> str:
        """Run one line as root, and give its output. It must succeed."""
        with (self._folder / "commands").open("a") as log:
            print(time.strftime("%X"), command, file=log)
        self._shell.sendall(f'{command}\nprintf "<%s>\\n" "status $?"\n'.encode())
        found = self._read_until(r"(?s)\A(.*)<status (\d+)>")
        output = found[1].replace("\r", "").strip()
        if int(found[2]):
            raise RuntimeError(f"`{command}` failed in the machine:\n{output}")
        return output

    def _read_until(self, pattern: str) -> re.Match[str]:
        heard = b""
        while not (found := re.search(pattern, heard.decode(errors="replace"))):
            if not (more := self._shell.recv(65536)):
                raise RuntimeError(f"the machine stopped; see {self._folder}/console")
            heard += more
        return found
