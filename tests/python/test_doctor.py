import ast
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from gpu_doubles import Machine, turn
from support import ROOT, flowed


def test_with_no_gpu_it_says_why_and_what_to_do():
    machine = Machine(nvml=None)
    text = flowed(machine.hotlap("doctor").stdout)
    assert "No GPU can be measured no driver:" in text
    assert "install its driver" in text
    assert "CPU time yes" in text
    found = machine.doctor()
    assert (found["gpus"], found["verified"], found["checks"]) == ([], None, [])


def test_a_gpu_without_sm_activity():
    machine = Machine()
    turn(gpm=0)
    text = flowed(machine.hotlap("doctor").stdout)
    assert "NVIDIA driver 580.65.03 cuda:0: Double D100, 80.0 GiB" in text
    assert re.search("SM activity no .* DCGM is not installed.* nv-hostengine", text)


@pytest.mark.parametrize("words", [["--format", "xml"], ["gpu"], ["--verify=1"]])
def test_bad_usage(words):
    result = Machine().hotlap("doctor", *words, status=2)
    assert result.stdout == ""
    assert words[-1].split("=")[0] in result.stderr


def verdicts(found):
    return {check["name"]: check["verdict"] for check in found["checks"]}


def test_verify_passes_on_a_sound_gpu():
    found = Machine().doctor("--verify")
    assert found["verified"] is True
    assert set(verdicts(found).values()) == {"passed"}
    assert {"memory_rise", "30_ms_spike", "duration", "sm_occupancy"} <= set(verdicts(found))


def test_verify_finds_wrong_figures():
    machine = Machine()
    turn(memory_error=2, gpm_2=1, fail__temperature=3, fail__old_temperature=3)
    text = flowed(machine.hotlap("doctor", "--verify", status=1).stdout)
    assert "memory_rise FAILED 1024 MiB, expected 496 to 528" in text
    assert "sm_active FAILED 1 %, expected 80 to 100" in text
    assert "utilization ok" in text
    assert "temperature skipped" in text


def test_verify_without_a_driver_does_not_pass():
    machine = Machine(nvml=None)
    turn(fail__cuInit=34)
    found = machine.doctor("--verify", status=1)
    assert (found["verified"], verdicts(found)) == (False, {"cuda_driver": "failed"})
    assert "stub" in found["checks"][0]["note"]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_nvidias_assembler_accepts_the_kernel(architecture):
    triton = pytest.importorskip("triton", reason="it brings ptxas")

    ptxas = shutil.which("ptxas") or Path(triton.__file__).parent / "backends/nvidia/bin/ptxas"
    source = (ROOT / "src/cli/doctor_verify.c").read_text()
    literal = re.search(r'spin_kernel\[\] = (.*?");', source, re.DOTALL)[1]
    Path("spin.ptx").write_text(ast.literal_eval(f"({literal})"))
    subprocess.run([ptxas, "-arch", architecture, "spin.ptx", "-o", "spin.cubin"], check=True)
    assert b"spin" in Path("spin.cubin").read_bytes()
