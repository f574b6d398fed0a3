"""Packs built binaries as archives, wheels and npm packages, and writes the Homebrew formula. `archive` runs it."""

import base64
import gzip
import hashlib
import io
import json
import os
import struct
import sys
import tarfile
import tomllib
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

PACKAGING = Path(__file__).parent
PYTHON_PLUGIN = PACKAGING.parent / "plugins/python"
NODE_PLUGIN = PACKAGING.parent / "plugins/node"
SUMMARY = "Run API tests in a throwaway sandbox with its own network and databases"
LICENCES = ["LICENSE", "crate-licences.txt"]
# Every file has the earliest time that a zip file can hold, so that the same input gives the same packages.
EPOCH = 315532800


class File(NamedTuple):
    contents: bytes
    mode: int = 0o644


Tree = dict[str, File]


@dataclass(frozen=True)
class Platform:
    name: str
    npm_os: str
    npm_cpu: str
    wheel_tags: tuple[str, ...]
    # The blocks of a formula that select it.
    homebrew: tuple[str, str]

    @property
    def npm_package(self) -> str:
        return f"sandtest-{self.npm_os}-{self.npm_cpu}"


def linux(processor: str, npm_cpu: str, homebrew: str) -> Platform:
    tags = tuple(f"{libc}_{processor}" for libc in ["manylinux_2_17", "musllinux_1_1"])
    return Platform(f"{processor}-linux", "linux", npm_cpu, tags, ("on_linux", homebrew))


LINUX_X86_64 = linux("x86_64", "x64", "on_intel")
LINUX_ARM64 = linux("aarch64", "arm64", "on_arm")
MACOS = Platform("aarch64-macos", "darwin", "arm64", ("macosx_11_0_arm64",), ("on_macos", "on_arm"))
PLATFORMS = [LINUX_X86_64, LINUX_ARM64, MACOS]


def platform_of(path: Path, binary: bytes) -> Platform:
    """Goes by the header of an ELF or a Mach-O file."""
    by_machine = {b"\x3e\0": LINUX_X86_64, b"\xb7\0": LINUX_ARM64}
    if binary.startswith(b"\x7fELF\x02") and binary[18:20] in by_machine:
        return by_machine[binary[18:20]]
    if binary.startswith(b"\xcf\xfa\xed\xfe\x0c\0\0\x01"):
        return MACOS
    sys.exit(f"{path} is not a program for any of {', '.join(platform.name for platform in PLATFORMS)}")


def needs_libraries(binary: bytes) -> bool:
    """Whether it is an ELF file that names an interpreter."""
    if not binary.startswith(b"\x7fELF"):
        return False
    (start,), (size, count) = struct.unpack_from("<Q", binary, 32), struct.unpack_from("<HH", binary, 54)
    return any(binary.startswith(b"\x03\0\0\0", start + index * size) for index in range(count))


def read_programs(paths: list[Path]) -> dict[Platform, Tree]:
    """For each platform, its programs by their paths in an installation."""
    programs: dict[Platform, Tree] = {}
    for path in paths:
        binary = path.read_bytes()
        platform = platform_of(path, binary)
        if platform in programs:
            sys.exit(f"{path} is a second program for {platform.name}; give one for each platform")
        programs[platform] = {"bin/sandtest": File(binary, 0o755)}
    if MACOS in programs:
        guest = programs.get(LINUX_ARM64, {}).get("bin/sandtest")
        if guest is None or needs_libraries(guest.contents):
            sys.exit(f"the launcher for macOS needs a static sandtest for {LINUX_ARM64.name}; give that too")
        programs[MACOS]["libexec/sandtest-linux"] = guest
    return programs


def read_tree(folder: Path) -> Tree:
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): File(path.read_bytes()) for path in paths}


def under(folder: str, tree: Tree) -> Tree:
    return {f"{folder}/{name}": file for name, file in tree.items()}


def write_tar(path: Path, tree: Tree) -> Path:
    with gzip.GzipFile(path, "wb", 6, mtime=EPOCH) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for name, file in sorted(tree.items()):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = len(file.contents), file.mode, EPOCH
            tar.addfile(entry, io.BytesIO(file.contents))
    return path


def write_zip(path: Path, tree: Tree) -> Path:
    with zipfile.ZipFile(path, "w") as archive:
        for name, file in tree.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100000 | file.mode) << 16
            archive.writestr(entry, file.contents, zipfile.ZIP_DEFLATED)
    return path


def lines(*texts: str) -> File:
    return File("".join(f"{text}\n" for text in texts).encode())


def repository_url() -> str | None:
    repository, is_a_release, _ = os.environ.get("RELEASE_URL", "").partition("/releases/download/")
    return repository if is_a_release else None


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Release:
    out: Path
    version: str
    share: Tree

    def documents(self, *names: str) -> Tree:
        return {name: self.share[f"doc/sandtest/{name}"] for name in names}

    def check_version(self, manifest: dict[str, Any], folder: Path) -> None:
        if manifest["version"] != self.version:
            sys.exit(f"{folder} has the version {manifest['version']}, and the binary {self.version}; make them agree")

    def archive(self, platform: Platform, programs: Tree) -> Path:
        name = f"sandtest-{self.version}-{platform.name}"
        path = write_tar(self.out / f"{name}.tar.gz", under(name, programs | under("share", self.share)))
        Path(f"{path}.sha256").write_text(f"{sha256(path)}  {path.name}\n")
        return path

    def wheel(self, platform: Platform, programs: Tree) -> Path:
        project = tomllib.loads((PYTHON_PLUGIN / "pyproject.toml").read_text())["project"]
        self.check_version(project, PYTHON_PLUGIN)
        name, tags = f"sandtest-{self.version}", platform.wheel_tags
        if needs_libraries(programs["bin/sandtest"].contents):
            # It may not run on another machine, and a package index refuses this tag.
            tags = (f"linux_{platform.name.removesuffix('-linux')}",)
        tree = under("sandtest", read_tree(PYTHON_PLUGIN / "sandtest"))
        for path, file in programs.items():
            place = path.replace("bin/", "scripts/") if path.startswith("bin/") else f"data/{path}"
            tree[f"{name}.data/{place}"] = file
        about = under("licenses", self.documents(*LICENCES)) | {
            "METADATA": lines(*self.wheel_metadata(project)),
            "WHEEL": lines("Wheel-Version: 1.0", "Root-Is-Purelib: false", *(f"Tag: py3-none-{tag}" for tag in tags)),
            "entry_points.txt": lines(
                "[pytest11]", *(f"{key} = {module}" for key, module in project["entry-points"]["pytest11"].items())
            ),
        }
        tree |= under(f"{name}.dist-info", about)
        record = f"{name}.dist-info/RECORD"
        tree[record] = lines(*(record_line(path, file) for path, file in tree.items()), f"{record},,")
        return write_zip(self.out / f"{name}-py3-none-{'.'.join(tags)}.whl", tree)

    def wheel_metadata(self, project: dict[str, Any]) -> Iterator[str]:
        yield from ["Metadata-Version: 2.4", "Name: sandtest", f"Version: {self.version}", f"Summary: {SUMMARY}"]
        yield from [f"License-Expression: {project['license']}", f"Requires-Python: {project['requires-python']}"]
        yield from (f"License-File: {name}" for name in LICENCES)
        yield from (f"Classifier: {classifier}" for classifier in project["classifiers"])
        yield from (f"Requires-Dist: {dependency}" for dependency in project.get("dependencies", []))
        yield from ["Description-Content-Type: text/markdown", ""]
        yield self.documents("README.md")["README.md"].contents.decode()

    def npm_package(self, manifest: dict[str, Any], tree: Tree) -> Path:
        # npm compares this with the workflow that publishes the package.
        if repository := repository_url():
            manifest = manifest | {"repository": {"type": "git", "url": f"git+{repository}.git"}}
        tree = tree | self.documents(*LICENCES) | {"package.json": lines(json.dumps(manifest, indent=2))}
        return write_tar(self.out / f"{manifest['name']}-{self.version}.tgz", under("package", tree))

    def npm_programs(self, platform: Platform, programs: Tree) -> Path:
        manifest = {
            "name": platform.npm_package,
            "version": self.version,
            "description": f"The sandtest binary for {platform.name}",
            "license": "MIT",
            "os": [platform.npm_os],
            "cpu": [platform.npm_cpu],
            # Yarn would otherwise leave it in a zip file, from which it cannot be run.
            "preferUnplugged": True,
        }
        return self.npm_package(manifest, programs)

    def npm_plugin(self) -> Path:
        manifest = json.loads((NODE_PLUGIN / "package.json").read_text())
        self.check_version(manifest, NODE_PLUGIN)
        manifest |= {
            "description": SUMMARY,
            "bin": {"sandtest": "bin/sandtest.cjs"},
            "optionalDependencies": {platform.npm_package: self.version for platform in PLATFORMS},
        }
        command = {"bin/sandtest.cjs": File((PACKAGING / "sandtest.cjs").read_bytes(), 0o755)}
        sources = under("src", read_tree(NODE_PLUGIN / "src"))
        return self.npm_package(manifest, command | sources | self.documents("README.md"))

    def formula(self, archives: dict[Platform, Path]) -> Path:
        url = (os.environ.get("RELEASE_URL") or self.out.as_uri()).rstrip("/")
        sources = "".join(
            f"  {platform.homebrew[0]} do\n    {platform.homebrew[1]} do\n"
            f'      url "{url}/{archive.name}"\n      sha256 "{sha256(archive)}"\n    end\n  end\n\n'
            for platform, archive in archives.items()
        )
        formula = (PACKAGING / "sandtest.rb.in").read_text()
        homepage = repository_url() or url
        for key, value in {"SUMMARY": SUMMARY, "HOMEPAGE": homepage, "VERSION": self.version}.items():
            formula = formula.replace(f"@{key}@", value)
        path = self.out / "sandtest.rb"
        path.write_text(formula.replace("@SOURCES@\n", sources))
        return path


def record_line(path: str, file: File) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(file.contents).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(file.contents)}"


def main(out: str, version: str, share: str, *binaries: str) -> None:
    programs = read_programs([Path(binary) for binary in binaries])
    release = Release(Path(out), version, read_tree(Path(share)))
    print(release.npm_plugin())
    archives = {}
    for platform, tree in programs.items():
        archives[platform] = release.archive(platform, tree)
        print(archives[platform], release.wheel(platform, tree), release.npm_programs(platform, tree), sep="\n")
    print(release.formula(archives))


if __name__ == "__main__":
    main(*sys.argv[1:])
