"""Builds the guest's disk, kernel and initramfs, and caches them outside the checkout.

Each layer is a folder named after a hash of its recipe, so an edit rebuilds only what it touches:

    root       Debian with systemd, perf and the libraries that our package depends on
    kernel     a second Debian tree: the kernel, its headers, its PT driver's source, and the
               compiler that built it
    initramfs  busybox, drivers, the PT model and the files under boot/

Nothing is installed on the host.
"""

import contextlib
import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

GUEST_DIR = Path(__file__).resolve().parent.parent

PROGRAMS = """systemd-sysv udev dbus polkitd systemd-coredump linux-perf kmod procps iproute2 jq
    curl zstd strace adduser libcap2-bin sqlite3 e2fsprogs python3 postgresql redis-tools
    containerd runc""".split()

# With these in the image, our package installs without a network.
COMMON_LIBRARIES = """libipt2 libzstd1 libbpf1 libcap2 libacl1 libprometheus-cpp-core1.0
    libseccomp2 libprometheus-cpp-pull1.0 libinih1 libjemalloc2 libpugixml1v5""".split()
LIBRARIES = {
    "bookworm": """libgrpc++1.51 libprotobuf32 libsdbus-c++1 libspdlog1.10 libfmt9 libdw1
        libdebuginfod1 libarchive13 libtomlplusplus3 libssl3 libzydis4.0""".split(),
    "trixie": """libgrpc++1.51t64 libprotobuf32t64 libsdbus-c++2 libspdlog1.15 libfmt10 libdw1t64
        libdebuginfod1t64 libarchive13t64 libtomlplusplus3t64 libssl3t64
        libzydis4.1""".split(),
}

# Loaded in this order, each after its dependencies. Those that a kernel has built in are skipped.
DRIVERS = """virtio_pci virtio_blk virtio_console crc32c_generic ext4 9pnet_virtio 9p autofs4
    overlay fuse loop""".split()

# Runs inside the kernel tree. Installing the image would build an initramfs that we do not use.
UNPACK_KERNEL = """set -e
version=$(basename /usr/src/linux-headers-*-amd64); version=${version#linux-headers-}
cd /tmp
apt-get download linux-image-$version
dpkg-deb -x linux-image-*.deb image
cp image/boot/vmlinuz-$version /vmlinuz
cp -a $(find image -type d -path "*lib/modules/$version") /lib/modules/
depmod $version
echo $version >/version
apt-get download linux-source-$(echo $version | cut -d. -f1,2)
dpkg-deb --fsys-tarfile linux-source-*.deb | tar -xO --wildcards "*/linux-source-*.tar.xz" |
  tar -xJ --wildcards "*/arch/x86/events/intel/pt.[ch]"
mv linux-source-*/arch/x86/events/intel /pt-driver
rm -r image linux-*
"""

# Runs inside the kernel tree, on a copy of model/ and boot/ in /build.
BUILD_INITRAMFS = """set -e
version=$(cat /version)
cp -R /pt-driver /build/model/driver/intel
make -s -C /lib/modules/$version/build M=/build/model modules
cd /build/boot
mkdir bin drivers
cp /bin/busybox bin/
cp /build/model/pt_model.ko .
modprobe -S $version -a --show-depends "$@" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
  while read -r file; do
    name=$(basename "$file" .xz)
    case $file in *.xz) busybox xzcat "$file" ;; *) cat "$file" ;; esac >"drivers/$name"
    echo "$name" >>drivers/order
  done
find . | busybox cpio -o -H newc -R 0:0 >/build/initramfs
"""


class BuildError(Exception):
    """A layer could not be built. The message ends with the failing tool's output."""


@dataclass(frozen=True)
class Image:
    disk: Path
    kernel: Path
    initramfs: Path


def cache_dir() -> Path:
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "itraced"
    path.mkdir(parents=True, exist_ok=True)
    return path


def default_release() -> str:
    """The host's own release where we have a recipe for it, since the guest runs its programs."""
    host = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    return os.environ.get("ITRACE_GUEST_RELEASE") or (host if host in LIBRARIES else "bookworm")


def missing_tools() -> list[str]:
    """Names the host programs that building or booting needs and that are not installed."""
    tools = ["mmdebstrap", "mke2fs", "qemu-system-x86_64", "perf", "gcc", "g++"]
    if os.geteuid() != 0:
        tools += ["fakeroot", "newuidmap"]
    return [tool for tool in tools if not shutil.which(tool, path=_search_path())]


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Holds a lock that all of this user's checkouts share."""
    with open(cache_dir() / f"{name}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"waiting for {lock.name}", file=sys.stderr, flush=True)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def layer(name: str, recipe: Sequence[str | Path], fill: Callable[[Path], None]) -> Path:
    """Returns the cached folder for `recipe`, first calling `fill` on an empty one if need be.

    A Path in the recipe stands for the names and contents of the files below it.
    """
    digest = hashlib.sha256()
    for item in recipe:
        if isinstance(item, str):
            digest.update(item.encode() + b"\0")
            continue
        for file in sorted(path for path in item.rglob("*") if path.is_file()):
            digest.update(bytes(file.relative_to(item)) + b"\0" + file.read_bytes())
    done = cache_dir() / f"{name}-{digest.hexdigest()[:12]}"
    with locked(name):
        if not done.exists():
            print(f"building {done}", file=sys.stderr, flush=True)
            partial = cache_dir() / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(done)
    return done


def run_tool(*command: str | Path) -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, text=True,
                            env={**os.environ, "PATH": _search_path(), "LC_ALL": "C"})
    if result.returncode != 0:
        raise BuildError(f"{command[0]} failed:\n{result.stdout[-6000:]}")


def _search_path() -> str:
    return os.environ.get("PATH", "") + ":/usr/sbin:/sbin"


def _bootstrap(release: str, packages: Sequence[str], tar: Path, *options: str) -> None:
    # Given no mirror, mmdebstrap adds a stable release's updates and security fixes.
    mirror = os.environ.get("ITRACE_GUEST_MIRROR", "").split()
    run_tool("mmdebstrap", "--variant=apt", f"--include={','.join(packages)}",
             "--dpkgopt=path-exclude=/usr/share/locale/*", *options, release, tar, *mirror)


def root_layer(release: str) -> Path:
    packages = PROGRAMS + COMMON_LIBRARIES + LIBRARIES[release]
    script = """set -e; cd "$0"; mkdir tree; tar -xpf root.tar --xattrs -C tree
        sed -i s/^auto/manual/ tree/etc/postgresql/*/main/start.conf
        rm tree/etc/systemd/system/*.wants/containerd.service
        mke2fs -q -t ext4 -E lazy_itable_init=0 -d tree disk 6G; rm -r tree root.tar"""

    def fill(folder: Path) -> None:
        _bootstrap(release, packages, folder / "root.tar")
        run_tool(*([] if os.geteuid() == 0 else ["fakeroot"]), "sh", "-c", script, folder)

    return layer(f"{release}-root", [*packages, script], fill)


def kernel_layer(release: str) -> Path:
    packages = ["linux-headers-amd64", "make", "kmod", "busybox-static", "xz-utils"]

    def fill(folder: Path) -> None:
        tar = folder / "tree.tar"
        hook = f"chroot \"$1\" sh -c '{UNPACK_KERNEL}'"
        _bootstrap(release, packages, tar, f"--customize-hook={hook}")
        (folder / "tree").mkdir()
        run_tool("tar", "-xf", tar, "--no-same-owner", "--exclude=./dev/*", "-C", folder / "tree")
        tar.unlink()

    return layer(f"{release}-kernel", [*packages, UNPACK_KERNEL], fill)


def initramfs_layer(release: str, kernel: Path) -> Path:
    sources = [GUEST_DIR / "model", GUEST_DIR / "boot"]

    def fill(folder: Path) -> None:
        work = kernel / "tree/build"
        shutil.rmtree(work, ignore_errors=True)
        for source in sources:
            shutil.copytree(source, work / source.name)
        run_tool(*([] if os.geteuid() == 0 else ["unshare", "--map-root-user"]),
                 "chroot", kernel / "tree", "sh", "-c", BUILD_INITRAMFS, "sh", *DRIVERS)
        shutil.move(work / "initramfs", folder / "initramfs")

    return layer(f"{release}-initramfs", [kernel.name, BUILD_INITRAMFS, *DRIVERS, *sources], fill)


def build(release: str) -> Image:
    """Returns the image of a Debian release, building the layers that the cache lacks."""
    kernel_release = os.environ.get("ITRACE_GUEST_KERNEL") or release
    for name in (release, kernel_release):
        if name not in LIBRARIES:
            raise BuildError(f"no recipe for Debian '{name}'; choose {' or '.join(LIBRARIES)}")
    kernel = kernel_layer(kernel_release)
    return Image(disk=root_layer(release) / "disk", kernel=kernel / "tree/vmlinuz",
                 initramfs=initramfs_layer(kernel_release, kernel) / "initramfs")
