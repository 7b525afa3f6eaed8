"""Other people's CUDA binaries fail with a message that names them."""

import importlib
import signal
import sysconfig

import pytest
import torch

from support import execute, run_under_ferrule

ENDINGS = """
    #include <dlfcn.h>
    #include <stdlib.h>
    static int *allocate(void) { return dlsym(dlopen(DRIVER, RTLD_NOW | RTLD_NOLOAD), "none"); }
    void quit(void) { if (!allocate()) exit(3); }
    void fail(void) { if (!allocate()) abort(); }
    void crash(void) { *allocate() = 1; }
    """
EXTENSION = """
    #include <Python.h>
    __attribute__((used, section(".nv_fatbin"))) static const char kernels[] = "compiled";
    static PyObject *first(PyObject *module, PyObject *list) { return PySequence_GetItem(list, 0); }
    static PyMethodDef methods[] = {{"first", first, METH_O}, {0}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "with_kernels", 0, -1, methods};
    PyMODINIT_FUNC PyInit_with_kernels(void) { return PyModule_Create(&module); }
    """


def build(path, source, *flags):
    execute("cc", "-shared", "-fPIC", *flags, "-x", "c", "-", "-o", path, input=source)
    return path


@pytest.mark.parametrize("driver", ["libcuda.so.1", "libother.so.1"])
def test_a_library_that_ends_the_process_is_named(tmp_path, driver):
    library = build(tmp_path / "libkernels.so", ENDINGS, f'-DDRIVER="{driver}"')
    for name, status, deed in [
        ("quit", 3, "called exit"),
        ("fail", -signal.SIGABRT, "aborted"),
        ("crash", -signal.SIGSEGV, "crashed"),
    ]:
        code = f"import ctypes\nprint('before')\nctypes.CDLL('{library}').{name}()"
        done = run_under_ferrule(code, check=False)
        assert done.returncode == status
        if driver == "libother.so.1":
            assert done.stderr == ""
            continue
        assert f"ferrule: {library} {deed}" in done.stderr and "--dry" in done.stderr
        assert name != "quit" or (done.stdout == "before\n" and "line 3" in done.stderr)


def test_an_error_about_the_driver_is_explained():
    done = run_under_ferrule("import ctypes; ctypes.CDLL('libcudart.so.0')", check=False)
    assert "OSError" in done.stderr and "--dry" in done.stderr.splitlines()[-1]


def test_an_extension_with_kernels_takes_only_the_cpus_tensors(tmp_path, monkeypatch):
    build(tmp_path / "with_kernels.so", EXTENSION, "-I", sysconfig.get_path("include"))
    monkeypatch.syspath_prepend(tmp_path)
    extension, x = importlib.import_module("with_kernels"), torch.ones(1)
    assert extension.first([x]) is x
    with pytest.raises(NotImplementedError, match=r"with_kernels\.first.*--dry"):
        extension.first([x.cuda()])
