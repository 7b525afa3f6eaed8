"""Ferrule's NVML and nvidia-smi, as NVIDIA's own bindings and other people's tools find them."""

import csv
import importlib.util
import os
import re
import sys
import textwrap

import pytest

from support import ROOT, execute, ferrule_command, run_python, run_under_ferrule

T4 = "Ferrule host (as T4)"
PRELUDE = """
import os, subprocess, sys, time, pynvml as nvml, pytest
from ferrule import cuda

MIB = 1 << 20

def card(index):
    nvml.nvmlInit()
    return nvml.nvmlDeviceGetHandleByIndex(index)

def users(index):
    return {p.pid: p.usedGpuMemory for p in nvml.nvmlDeviceGetComputeRunningProcesses(card(index))}

def output(*words):
    return subprocess.check_output(words, text=True)

def hold(size, **variables):
    code = f"from ferrule import cuda; cuda.caching_allocator_alloc({size}); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    child = subprocess.Popen([sys.executable, "-uc", code], env=os.environ | variables, **pipes)
    child.stdout.readline()
    return child
"""


def run(code, *flags, **options):
    flags = flags or ("--gpu", "t4", "--devices", "2")
    return run_under_ferrule(PRELUDE + textwrap.dedent(code), *flags, **options)


def smi(*words, **options):
    return ferrule_command("run", "--gpu", "t4", "--devices", "2", "nvidia-smi", *words, **options)


def test_nvml_describes_the_devices_that_cuda_does():
    run("""
        for index in range(2):
            facts, handle = cuda.get_device_properties(index), card(index)
            assert nvml.nvmlDeviceGetName(handle) == facts.name
            assert nvml.nvmlDeviceGetUUID(handle) == f"GPU-{facts.uuid}"
            assert nvml.nvmlDeviceGetPciInfo(handle).bus == facts.pci_bus_id
            assert nvml.nvmlDeviceGetMemoryInfo(handle).total == facts.total_memory
            assert nvml.nvmlDeviceGetArchitecture(handle) == nvml.NVML_DEVICE_ARCH_TURING
            found = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{facts.uuid}")
            assert nvml.nvmlDeviceGetIndex(found) == index
        words = nvml.nvmlDeviceGetCpuAffinity(handle, 16)
        assert {i for i in range(1024) if words[i // 64] >> i % 64 & 1} == os.sched_getaffinity(0)
        with pytest.raises(nvml.NVMLError_InvalidArgument):
            card(2)
        for name, *arguments in [
            ("Temperature", 0), ("FanSpeed",), ("PowerUsage",), ("ClockInfo", 1), ("EccMode",),
            ("PersistenceMode",), ("BAR1MemoryInfo",), ("MigMode",), ("NvLinkState", 0),
        ]:
            with pytest.raises(nvml.NVMLError_NotSupported):
                getattr(nvml, "nvmlDeviceGet" + name)(handle, *arguments)
    """)


def test_the_processes_of_this_run_are_listed_and_no_others():
    run("""
        assert users(0) == users(1) == {}
        sibling = hold(64 * MIB, CUDA_VISIBLE_DEVICES="1")
        by_uuid = hold(128 * MIB, CUDA_VISIBLE_DEVICES=nvml.nvmlDeviceGetUUID(card(1)))
        stranger = hold(64 * MIB, FERRULE_RUN_ID="another")
        block = cuda.caching_allocator_alloc(32 * MIB)
        free, total = cuda.mem_get_info(0)
        context = total - free - 32 * MIB
        assert users(0) == {os.getpid(): total - free}
        assert users(1) == {sibling.pid: context + 64 * MIB, by_uuid.pid: context + 128 * MIB}
        assert nvml.nvmlDeviceGetMemoryInfo(card(1)).used == 2 * context + 192 * MIB

        rows = output("nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv")
        assert rows.startswith("pid, used_gpu_memory [MiB]\\n") and rows.count("\\n") == 4
        assert f"{sibling.pid}, {(context >> 20) + 64} MiB" in rows
        table = output("nvidia-smi")
        assert str(by_uuid.pid) in table and {len(x) for x in table.splitlines()[1:] if x} == {91}
        import json
        gpus = json.loads(output(sys.executable, "-m", "gpustat", "--json"))["gpus"]
        assert {each["pid"] for each in gpus[1]["processes"]} == set(users(1))
        assert gpus[0]["memory.used"] == total - free >> 20 and gpus[0]["temperature.gpu"] is None

        for child in (sibling, by_uuid, stranger):
            child.communicate(b"\\n")
        cuda.caching_allocator_delete(block), cuda.empty_cache()
        assert users(0) == {os.getpid(): context} and users(1) == {}
    """)


def test_a_card_answers_to_the_uuid_that_a_scheduler_gave():
    uuids = ["GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", "GPU-0aa1b2c3-d72c-4106-c12f-20bd9faed9f7"]
    code = f"""
        assert [nvml.nvmlDeviceGetUUID(card(i)) for i in range(2)] == {uuids}
        assert f"GPU-{{cuda.get_device_properties(1).uuid}}" == {uuids[1]!r}
        child = hold(MIB, CUDA_VISIBLE_DEVICES={uuids[1]!r})
        assert (list(users(0)), list(users(1))) == ([], [child.pid])
        child.communicate(b"\\n")
    """
    run(code, "--gpu", "t4", env={"CUDA_VISIBLE_DEVICES": ",".join(uuids)})


def test_install_is_enough_and_asking_leaves_the_process_free_to_fork():
    run_python("""
        import os, subprocess, pynvml, ferrule
        ferrule.install(devices=3)
        pynvml.nvmlInit()
        assert pynvml.nvmlDeviceGetCount() == 3
        assert pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(2)).used == 0
        assert subprocess.check_output(["nvidia-smi", "-L"]).count(b"UUID") == 3
        if not os.fork():
            os._exit(not ferrule.cuda.caching_allocator_alloc(4))
        assert os.wait()[1] == 0
    """)


def test_pytorch_and_lightning_see_work_while_it_runs_and_for_a_while_after():
    run(
        f"""
        import torch
        from support import holding

        def load():
            return [torch.cuda.utilization(index) for index in range(2)]

        x = torch.ones(1, device="cuda:1")
        assert torch.cuda.device_memory_used(0) == 0
        assert f"process {{os.getpid():>10}}" in torch.cuda.list_gpu_processes(1)
        query = ["--query-gpu=utilization.gpu", "--format=csv,noheader"]
        with holding(torch.cuda.Stream(1).stream_id):
            time.sleep(0.6)
            while load() != [0, 100]:
                time.sleep(0.01)
            assert output("nvidia-smi", *query) == "0 %\\n100 %\\n"
        matrix = torch.ones(256, 256, device="cuda:0")
        assert any((matrix @ matrix).is_cuda and load()[0] > 20 for _ in range(100_000))
        time.sleep(0.6)
        assert load() == [0, 0]
        with pytest.raises(nvml.NVMLError_NotSupported):
            torch.cuda.temperature()
        if {bool(importlib.util.find_spec("lightning"))}:
            from lightning.pytorch.accelerators.cuda import get_nvidia_gpu_stats
            stats = get_nvidia_gpu_stats(1)
            assert stats["memory.used (MB)"] == torch.cuda.device_memory_used(1) >> 20
        with open("/proc/self/maps") as file:
            assert "/libcuda.so" not in file.read()
        """,
        env={"PYTHONPATH": ROOT / "tests"},
    )


def test_a_query_is_csv():
    fields = "index,gpu_name,memory.free,power.draw,timestamp"
    rows = smi(f"--query-gpu={fields}", "--format=csv").stdout.splitlines()
    header, _, second = csv.reader(rows, skipinitialspace=True)
    assert header == ["index", "name", "memory.free [MiB]", "power.draw [W]", "timestamp"]
    assert second[:2] == ["1", T4] and second[2].endswith(" MiB") and second[3] == "[N/A]"
    assert re.fullmatch(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}", second[4])
    words = [
        "--id=11:00.0",
        "--query-gpu",
        "index,utilization.gpu",
        "--format=csv,nounits,noheader",
    ]
    assert smi(*words).stdout == "1, 0\n"


def test_a_loop_prints_its_header_once():
    command = "nvidia-smi --query-gpu=index --format=csv -lms 1 | head -4"
    assert ferrule_command("run", "sh", "-c", command).stdout == "index\n0\n0\n0\n"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("--query-gpu=pid --format=csv", 2, "the field pid"),
        ("--query-gpu=name", 2, "--format=csv"),
        ("--query-gpu=name --format=json", 2, "no format json"),
        ("-i 2", 6, "no GPU 2"),
        ("-i", 2, "no value after -i"),
        ("-lms 0", 2, "no period"),
        ("topo -m", 2, "no stand-in for topo"),
    ],
)
def test_a_bad_request_is_refused(words, status, cause):
    done = smi(*words.split(), check=False)
    assert (done.returncode, done.stdout) == (status, "") and cause in done.stderr


def test_a_process_without_emulated_devices_gets_the_machines_own(tmp_path):
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\necho real "$@"\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = ferrule_command("run", "env", "FERRULE_INHERIT=0", "nvidia-smi", "-L", env=env)
    assert done.stdout == "real -L\n"

    look = """
        import ctypes, shutil, ferrule
        ferrule.install({})
        print(shutil.which("nvidia-smi"), "nvml/libnvidia-ml" in open("/proc/self/maps").read())
    """
    for option in ("driver='cuda'", "as_='npu'"):
        done = run_python(look.format(option), env=env)
        assert done.stdout == f"{tmp_path / 'nvidia-smi'} False\n"
    assert execute(sys.executable, "-c", textwrap.dedent(look.format(""))).stdout.endswith("True\n")
