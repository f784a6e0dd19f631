"""The files of a release stay as they were written. docs/testing.md says what to do when one of them fails."""

import hashlib
import pathlib

import pytest

#: The SHA-256 of each release's list of checksums.
RELEASES = {"0.1.0": "8b7a30db6c12288ebfa714480abe5e370d816e8d00ef0a39b8c064a56552545d"}


def checksum(path: pathlib.Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("release", RELEASES)
def test_no_file_is_edited_added_or_removed(release: str) -> None:
    directory = pathlib.Path(__file__).parent / release
    listing = directory / "SHA256SUMS"
    assert checksum(listing) == RELEASES[release]
    listed = {name: digits for digits, name in map(str.split, listing.read_text().splitlines())}
    files = (path for path in directory.rglob("*") if path.is_file() and path.parent.name != "__pycache__")
    assert {path.relative_to(directory).as_posix(): checksum(path) for path in files if path != listing} == listed
