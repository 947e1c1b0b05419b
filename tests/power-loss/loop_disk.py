"""An ext4 image on a loop device, whose power can be cut.

The shutdown ioctl stops a file system dead: what is in the page cache, or in a journal
transaction that is not committed, never reaches the image. That is what a power cut does, except
that a real disk may also lose what is in its own cache.
"""

import fcntl
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2
IMAGE_BYTES = 12 << 30


def run(*argv: str | Path) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def keep_mounts_private() -> None:
    """Starts this script again in a mount namespace of its own.

    Otherwise any container that starts meanwhile gets a copy of the mount, and keeps it alive.
    """
    if not os.environ.get("HAS_PRIVATE_MOUNTS"):
        environment = os.environ | {"HAS_PRIVATE_MOUNTS": "1"}
        os.execvpe("unshare", ["unshare", "--mount", *sys.orig_argv], environment)


class LoopDisk:
    def __init__(self, scratch: Path) -> None:
        self.image = scratch.resolve() / "disk.img"
        self.root = scratch.resolve() / "mount"
        self.root.mkdir()
        with self.image.open("xb") as image:
            image.truncate(IMAGE_BYTES)
        run("mkfs.ext4", "-q", "-E", "assume_storage_prezeroed=1", self.image)
        self.device = Path(run("losetup", "--find", "--show", self.image))

    def mount(self) -> None:
        """Also replays the file system's journal, as the first boot after a cut would."""
        run("mount", "-t", "ext4", self.device, self.root)

    def unmount(self) -> None:
        # Processes that were just killed may hold their files a moment longer. Mounting again
        # before the kernel has let go would only bring back the file system that was cut.
        deadline = time.monotonic() + 60
        while Path("/sys/fs/ext4", self.device.name).exists():
            if time.monotonic() > deadline:
                raise RuntimeError(f"{self.root} stays busy")
            subprocess.run(["umount", self.device], capture_output=True)
            time.sleep(0.05)

    def cut_power(self) -> None:
        folder = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            # On any other file system this ioctl would take the machine's own data with it.
            backing = Path("/sys/block", self.device.name, "loop/backing_file").read_text()
            is_on_device = os.fstat(folder).st_dev == self.device.stat().st_rdev
            if not is_on_device or Path(backing.strip()) != self.image:
                raise RuntimeError(f"{self.root} is not the image that this test mounted")
            fcntl.ioctl(folder, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
        finally:
            os.close(folder)

    def close(self) -> None:
        self.unmount()
        run("losetup", "--detach", self.device)
        self.image.unlink()
