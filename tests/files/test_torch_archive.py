import collections
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch

from pfplab import PfpError
from pfplab.files import inert_pickle
from pfplab.files.torch_archive import read_torch_archive


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def rewrite(path, compression=zipfile.ZIP_STORED, **changes):
    """Pack the archive again, with each named record passed through its function."""
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in records.items():
            archive.writestr(name, changes.get(name.partition("/")[2], bytes)(content))


def tensor_pickle(offset=0, shape=(2,), strides=(1,), count=6):
    def opcodes(value):
        return pickle.dumps(value, 2)[2:-1]

    reference = b"(" + opcodes("storage") + b"ctorch\nFloatStorage\n" + b"".join(map(opcodes, ("0", "cuda:0", count)))
    arguments = b"".join(map(opcodes, (offset, shape, strides, False, {})))
    return b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n(" + reference + b"tQ" + arguments + b"tR."


def write_pickle(path, content):
    torch.save(torch.arange(6.0), path)
    rewrite(path, **{"data.pkl": lambda _: content})


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_views_and_containers_match_torch(path, protocol):
    base = torch.arange(24.0).reshape(2, 3, 4)
    tagged = torch.nn.Parameter(base[0])
    tagged.note = "attribute"
    views = [base, base.permute(2, 0, 1), base[1, :, 1::2], base[0, 0].expand(3, 4), base[1, 2, 3], base[:0], tagged]
    plain = {"text": "π", 3: (1, -70000, 2**70, 0.5, None, True), "list": [[], [1]]}
    torch.save({"views": views, "plain": collections.OrderedDict(plain)}, path, pickle_protocol=protocol)
    content = read_torch_archive(path)
    assert content["plain"] == plain
    for found, view in zip(content["views"], views, strict=True):
        np.testing.assert_array_equal(found, view.detach().numpy(), strict=True)


def test_state_dict_of_every_common_dtype(path):
    state = torch.nn.BatchNorm1d(2).state_dict()
    for name in (
        "float64",
        "float16",
        "bfloat16",
        "int32",
        "int16",
        "int8",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "bool",
    ):
        state[name] = torch.tensor([0.0, 1.3, 100.7]).to(getattr(torch, name))
    torch.save(state, path)
    assert {k: v.tolist() for k, v in read_torch_archive(path).items()} == {k: v.tolist() for k, v in state.items()}


def test_big_endian_and_compressed_archives(path):
    torch.save(torch.arange(6.0), path)
    swapped = {"byteorder": lambda _: b"big", "data/0": lambda _: np.arange(6, dtype=">f4").tobytes()}
    rewrite(path, zipfile.ZIP_DEFLATED, **swapped)
    assert read_torch_archive(path).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("protocol", [2, 4])
def test_another_callable_is_refused_by_name_and_does_not_run(path, tmp_path, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": torch.ones(1), "extra": MakesFolder()}, path, pickle_protocol=protocol)
    with pytest.raises(PfpError, match=r"names '\w+\.mkdir'"):
        read_torch_archive(path)
    assert not (tmp_path / "ran").exists()


def test_handmade_tensor_is_read(path):
    write_pickle(path, tensor_pickle(offset=1, strides=(4,)))
    assert read_torch_archive(path).tolist() == [1, 5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tensor_pickle(offset=2, strides=(4,)), "outside its storage"),
        (tensor_pickle(strides=(-1,)), "malformed"),
        (tensor_pickle(offset=-1), "malformed"),
        (tensor_pickle(strides=(1, 1)), "malformed"),
        (tensor_pickle(shape=(1 << 28,), strides=(0,)), "limit"),
        (tensor_pickle(shape=(0, 1 << 50, 1 << 50), strides=(0, 0, 0)), "limit"),
        (tensor_pickle(count=1 << 40), "damaged"),
        (tensor_pickle(count=-1), "damaged"),
        (b"Nr\xff\xff\xff\x7f0.", "uses POP"),
        (b"\x8e" + b"\xff" * 7 + b"\x0f.", "damaged"),
        (b"N" * 5000 + b".", "limit of 2,000 steps"),
        (b"(ios\ngetcwd\n.", "names 'os.getcwd'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_absurd_pickles_are_refused(path, content, message, monkeypatch):
    monkeypatch.setattr(inert_pickle, "MAX_OPCODES", 2000)
    write_pickle(path, content)
    with pytest.raises(PfpError, match=message):
        read_torch_archive(path)


def test_a_zip_bomb_is_refused_before_it_is_unpacked(path):
    torch.save(torch.zeros(9 << 20), path)
    rewrite(path, zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        with pytest.raises(PfpError, match="32 MiB"):
            read_torch_archive(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_other_kinds_of_file_are_named(path):
    path.write_bytes(b"\x80\x04}.")
    with pytest.raises(PfpError, match="bare pickle"):
        read_torch_archive(path)
    zipfile.ZipFile(path, "w").close()
    with pytest.raises(PfpError, match=r"not one from torch\.save"):
        read_torch_archive(path)
    torch.save(torch.nn.Linear(2, 2), path)
    with pytest.raises(PfpError, match=r"a whole object of the class 'torch\.nn\.modules\.linear\.Linear'"):
        read_torch_archive(path)


def test_a_deeply_nested_key_is_never_hashed(path):
    write_pickle(path, b"})" + b"\x85" * 200_000 + b"Ns.")
    assert read_torch_archive(path) == {"<tuple key 0>": None}


def test_the_format_before_zip_archives(path):
    whole = torch.arange(12.0)
    saved = {"view": whole[2:8].reshape(2, 3).T, "whole": whole, "half": whole.bfloat16(), "count": torch.tensor(3)}
    torch.save(saved, path, _use_new_zipfile_serialization=False)
    for name, found in read_torch_archive(path).items():
        assert np.array_equal(found, saved[name].float())
    content = path.read_bytes()
    for length in range(20, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(PfpError, match="truncated"):
            read_torch_archive(path)


def test_a_damaged_file_never_gives_other_numbers(path):
    torch.save(torch.arange(6.0), path)
    clean = path.read_bytes()
    for position in range(0, len(clean), 3):
        for damaged in (clean[:position], clean[:position] + bytes([clean[position] ^ 0x5A]) + clean[position + 1 :]):
            path.write_bytes(damaged)
            try:
                found = read_torch_archive(path)
            except PfpError:
                continue
            assert found.tolist() == [0, 1, 2, 3, 4, 5]
