"""Where machine code comes from: the cache, a C compiler, or TVM's own loader."""

import ctypes
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab.compiler.codegen.build import scheduled_module
from pfplab.compiler.lowering import lower_moments
from pfplab.compiler.options import Options
from pfplab.compiler.runtime import library, objects
from pfplab.compiler.target import Cpu
from pfplab.files import cache
from tests.support import assert_within_tolerance, random_dense, run_python, small_cnn

NET = pfp.Network([pfp.layers.Dense(pfp.Gaussian(np.ones((2, 3)), 0.5))], (3,))
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX system")


def test_new_weights_load_from_the_cache_without_tvm(tmp_path):
    pfp.compile(small_cnn(seed=0), strategy="pass")
    other = small_cnn(seed=1)
    pfp.save(other, tmp_path / "other.safetensors")
    printed = run_python(f"""
import sys, numpy as np, pfplab as pfp
net = pfp.load({str(tmp_path / "other.safetensors")!r})
print(*pfp.compile(net, strategy="pass")(np.ones(net.input_shape)).mean[0], "tvm" in sys.modules)
""")
    *means, loaded_tvm = printed.split()
    assert loaded_tvm == "False"
    assert_allclose(np.array(means, float), pfp.propagate(other, np.ones(other.input_shape)).mean[0], atol=1e-5)


@on_posix
def test_a_process_compiles_a_kernel_once_for_each_way_to_compile_it(monkeypatch, tmp_path):
    made, functions = [], objects.kernel_functions
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(objects, "_compiled", {})
    monkeypatch.setattr(objects, "kernel_functions", lambda names, of: made.extend(names) or functions(names, of))

    def new_kernels(net, **options):
        made.clear()
        x = np.arange(6.0).reshape(2, 3)
        assert_within_tolerance(pfp.compile(net, "diagonal", **options)(x), pfp.propagate(net, x, "diagonal"))
        return set(made)

    first = new_kernels(NET)
    longer = new_kernels(pfp.Network([*NET, pfp.layers.ReLU()], (3,)))
    assert first and longer and first.isdisjoint(longer)
    assert new_kernels(NET, schedule=pfp.Schedule(unroll=False)) == first
    assert new_kernels(NET, dtype="float64")


def test_everything_runs_without_a_c_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert library._linker() is None
    rng = np.random.default_rng(0)
    net = pfp.Network([random_dense(rng, 4, 5), pfp.layers.ReLU(), random_dense(rng, 5, 2)], (4,))
    fast, x = pfp.compile(net), rng.normal(size=(17, 4)).astype(np.float32)
    for batch in (x[:1], x):
        with pytest.raises(pfp.PfpError, match="NaN"):
            fast(batch * np.nan)
        assert_within_tolerance(fast(batch), pfp.propagate(net, batch))
    assert_within_tolerance(pfp.compile(net)(x), pfp.propagate(net, x))  # now from the cache
    assert_allclose(fast.predict(x[:1]).probs, pfp.predict(pfp.propagate(net, x[:1])).probs, atol=1e-4)
    assert_allclose(pfp.compile_sampler(net)(x, n=3), pfp.sample(net, x, n=3), atol=1e-5)


@on_posix
@pytest.mark.parametrize(
    "script",
    ["#!/bin/sh\nexit 1", '#!/bin/sh\n[ "$1" = --version ]', "#!/bin/sh\nexit 0", "\x7fELF"],
    ids=["fails", "cannot-link", "writes-nothing", "cannot-start"],
)
def test_tvms_loader_takes_over_from_a_broken_c_compiler(monkeypatch, tmp_path, script):
    (tmp_path / "cc").write_text(script)
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))
    with monkeypatch.context() as broken:
        broken.setenv("PATH", str(tmp_path))
        broken.setenv("CC", "cc")
        assert_allclose(pfp.compile(NET)(np.ones((1, 3))).var, 1.5)
    assert [entry.suffix for entry in tmp_path.glob("kernels/*")] == [".ir"]
    if library._linker():  # the cache does not hold on to the slower loader
        pfp.compile(NET)
        assert sorted(entry.suffix for entry in tmp_path.glob("kernels/*")) == [".bin", ".ir"]


@on_posix
def test_a_full_temporary_folder_is_an_error_that_the_interpreter_survives(tmp_path):
    """A limit on the size of files stands in for a full disk."""
    printed = run_python(f"""
import os, resource, numpy as np, pfplab as pfp
from pfplab.compiler.remote.objects import object_code
os.environ["PFPLAB_CACHE"] = {str(tmp_path)!r}
net = pfp.Network([pfp.layers.Dense(pfp.Gaussian(np.ones((2, 3)), 0.5))], (3,))
program = pfp.compile(net)._program
def without_a_linker():
    os.environ.update(PATH="", CC="")
    pfp.compile_twin(net)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
for attempt in (
    lambda: pfp.compile(net, "diagonal"),
    lambda: pfp.tune(net, 5, progress=False),
    lambda: pfp.export(net, {str(tmp_path / "out")!r}),
    lambda: object_code(program),
    without_a_linker,
):
    try:
        attempt()
    except pfp.PfpError as error:
        print("TMPDIR" in str(error))
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
print(pfp.compile(net, "diagonal")(np.ones(3)).var[0, 0])
""")
    assert printed.split() == ["True"] * 5 + ["1.5"]


@on_posix
def test_machines_that_cannot_load_each_others_libraries_share_a_cache(monkeypatch, tmp_path):
    """Each machine marks the libraries that it links, and its loader refuses those of the other."""
    link, load, builds = library._shared_library, ctypes.CDLL, []

    def refusing_others(path):
        if not Path(path).read_bytes().endswith(machine):
            raise OSError("version `GLIBC_2.38' not found")
        return load(path)

    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(library, "_shared_library", lambda program: builds.append(machine) or link(program) + machine)
    monkeypatch.setattr(library, "_open_shared", library._open_shared.__wrapped__)
    monkeypatch.setattr(library, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": refusing_others}))
    for machine in (b"new", b"old") * 2:  # noqa: B007 (the stand-ins read it)
        assert_allclose(pfp.compile(NET, strategy="pass")(np.ones((1, 3))).var, 1.5)
    assert builds == [b"new", b"old"]


@on_posix
@pytest.mark.parametrize("damage", ["truncated", "no library"])
def test_a_cached_library_that_does_not_load_is_rebuilt(monkeypatch, tmp_path, damage):
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))
    pfp.compile(NET, strategy="pass")
    (entry,) = tmp_path.glob("kernels/*")
    if damage == "truncated":
        entry.write_bytes(entry.read_bytes()[:5000])
    else:
        library._write(entry, b"\x7fELF of another machine")
    assert_allclose(pfp.compile(NET, strategy="pass")(np.ones((1, 3))).var, 1.5)
    monkeypatch.delattr(library, "_shared_library")  # the new one was kept
    assert_allclose(pfp.compile(NET, strategy="pass")(np.ones((1, 3))).var, 1.5)


def test_a_cache_that_cannot_be_written_costs_a_warning(monkeypatch, tmp_path):
    (tmp_path / "kernels").touch()
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))
    with pytest.warns(UserWarning, match="not cached"):
        assert_allclose(pfp.compile(NET)(np.ones((1, 3))).var, 1.5)


def test_the_cache_key_covers_all_code_that_reads_a_program(monkeypatch, tmp_path):
    copy = shutil.copytree(Path(pfp.__file__).parent, tmp_path / "pfplab", ignore=shutil.ignore_patterns("*.*[!y]"))
    monkeypatch.setattr(cache, "__file__", str(copy / "files" / "cache.py"))
    monkeypatch.setattr(library, "source_digest", cache.source_digest.__wrapped__)
    versions = [library._code_version.__wrapped__()]
    for name in (
        "compiler/plan/stages",
        "compiler/codegen/phases",
        "compiler/target",
        "compiler/codegen/tir",
        "backend/window",
    ):
        with (copy / f"{name}.py").open("r+") as source:
            source.write("changed")
        versions.append(library._code_version.__wrapped__())
    assert len(set(versions)) == len(versions)


def test_the_clock_is_that_of_the_target_and_not_of_this_python(monkeypatch, tmp_path):
    def timed_for(triple):
        options = Options(target=Cpu(16, 16, "generic", triple), timed=True)
        return scheduled_module(lower_moments(NET, "output", options)[0]).script()

    monkeypatch.delattr(time, "CLOCK_MONOTONIC", raising=False)
    assert '"clock_gettime", 1,' in timed_for("aarch64-linux-gnu")
    assert '"clock_gettime", 4,' in timed_for("arm64-apple-darwin")
    with pytest.raises(pfp.PfpError, match="Linux and macOS only"):
        timed_for("x86_64-pc-windows-msvc")
