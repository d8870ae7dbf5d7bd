"""What gzip's checkpoints keep of their windows, and what that costs."""
import gzip
import os
import random

import pytest

from harness import files_of
from samples import KIB, MIB, noise, prose, tar_bytes


def noise_with_echoes(size, gap):
    """Now and then it repeats a few bytes from anywhere in deflate's reach."""
    dice = random.Random(gap)
    data = bytearray(dice.randbytes(32 * KIB))
    while len(data) < size:
        start = len(data) - dice.choice([dice.randint(1, 32500), 32500])
        data += data[start:start + dice.randint(4, 300)] + dice.randbytes(dice.randint(0, gap))
    return bytes(data)


def read_directly(path, length, offset):
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, offset)


@pytest.mark.parametrize("make", [prose, noise, *(lambda size, gap=gap: noise_with_echoes(size, gap)
                                                  for gap in [100, 3000, 50_000])])
def test_every_frame_decodes_alone_from_a_record_of_a_fifteenth(work, mount, make):
    content = make(4 * MIB)
    (work / "a.gz").write_bytes(gzip.compress(tar_bytes({"a": content}), 1))
    shown = mount(work / "a.gz", "--cache-size=1M", "--cache-dir", work / "records")
    for offset in reversed(range(0, len(content), 40 * KIB)):
        assert read_directly(shown / "a", 100, offset) == content[offset:offset + 100]
    assert files_of(shown) == {"a": content}
    assert 0 < sum(path.stat().st_size for path in (work / "records/bundles").iterdir()) < len(content) // 15


def test_a_small_read_of_dense_data_decodes_little(work, mount):
    content = noise_with_echoes(4 * MIB, 3000)
    (work / "a.gz").write_bytes(gzip.compress(tar_bytes({"a": content})))
    shown = mount(work / "a.gz")
    before = shown.status()["bytes_read"]
    assert read_directly(shown / "a", 1, 3 * MIB) == content[3 * MIB:][:1]
    assert shown.status()["bytes_read"] - before < 100 * KIB
