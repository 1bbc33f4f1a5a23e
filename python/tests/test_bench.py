"""The scripts in bench/, on tiny cases. Inductor is left out, as its compiles take minutes."""

import csv
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import child
import contest
import peers
import pytest
import summary
import survey
import torch

import fusewright as fw

BENCH = Path(peers.__file__).parent


def run(*command):
    return subprocess.run([sys.executable, *command], capture_output=True, text=True, check=False)


def cases(*arguments):
    return peers.chosen_cases(peers.parse_options(arguments))


def shrunk(case):
    """The same case with each long axis cut short."""

    def cut(x):
        if not hasattr(x, "shape"):
            return x
        shape = tuple(n if n <= 128 else 64 for n in x.shape)
        is_label = x.dtype == torch.int64
        return replace(x, shape=shape, strides=(), uniform=(0, 64) if is_label else x.uniform)

    return replace(
        case, inputs=tuple(map(cut, case.inputs)), cotangents=tuple(map(cut, case.cotangents))
    )


@pytest.mark.parametrize("flags", [[], ["-s", "48", "--transpose"], ["--broadcast", "-x", "^norm"]])
def test_the_cases_are_the_programs(flags):
    # These suites are held only against the floor.
    alone = "^(sweep|indexed|serving)/"
    listed = run("-m", "fusewright", "bench", "--list", "-x", alone, *flags).stdout.split()
    assert [case.name for case in cases("-x", "^real/", *flags)] == listed


def test_every_hard_case_exists():
    names = [case.name for case in cases("--hard")]
    assert all(any(re.fullmatch(hard, name) for name in names) for hard in peers.HARD)


def test_a_sample_takes_the_suites_in_turn_and_a_larger_one_extends_it():
    few, more = ([case.name for case in cases("-d", "cpu", "--sample", n)] for n in "18")
    assert " ".join(n.split("/")[0] for n in few) == "pointwise micro norm models dropout scan"
    assert more[: len(few)] == few
    assert {name.endswith("_transpose") for name in more if "micro/" in name} == {False, True}


def test_the_summary_tells_a_loss_from_noise_and_compares_only_cold_first_calls():
    def result(case, peer, spread, is_cold):
        ours = contest.Entry("fused", 8, 8, 8, kernels=1, compile_ms=10, is_cold=is_cold)
        theirs = contest.Entry("inductor", peer, peer, peer + spread, compile_ms=100 * peer)
        slower = contest.Entry("pytorch", 999, 999, 999)
        return summary.Result(case, "cpu", [ours, slower, replace(theirs, is_cold=True)])

    won, lost, noisy = cases("-k", "^micro/add/")[:3]
    results = result(won, 256, 0, True), result(lost, 4, 0, False), result(noisy, 4, 5, False)
    text = "\n".join(summary.summarise(results))
    assert f"best peer: 2.00× (geometric mean of 3), at worst 0.50× on {lost.name}" in text
    assert re.findall(r"inductor wins beyond noise: 0.50× on (.*)", text) == [lost.name]
    assert "no cache helped: 2560.00× (geometric mean of 1)" in text


@pytest.mark.parametrize(
    "pattern",
    [
        "pointwise/mish/small$",
        "micro/view/64",
        "scale_residual_norm_scale_shift_layer_affine_bwd",
        "causal_softmax",
        "bias_dropout_gelu_loss_bwd/8x256x512_f16$",
        "scan/chunk_bwd/16x128x",
    ],
)
def test_a_case_is_checked_and_timed_for_each_contestant(pattern):
    (case,) = cases("-k", pattern)
    entries = contest.hold(shrunk(case), "cpu", ["pytorch", "fla"], repeat=2)
    assert [entry.fuser for entry in entries][:2] == ["eager", "fused"]
    assert len(entries) == 2 + (case.suite != "scan")
    assert all(not entry.error and entry.p20 <= entry.time <= entry.p80 for entry in entries)


@pytest.mark.parametrize("pattern", ["real/adaln_bwd", "real/decode_sample/32"])
def test_a_real_graph_also_runs_through_the_back_end_and_beside_the_floor(pattern):
    (case,) = cases("-k", pattern)
    entries = contest.hold(shrunk(case), "cpu", ["pytorch"], repeat=2)
    assert [entry.fuser for entry in entries] == ["fused", "backend", "pytorch", "floor"]
    assert all(not entry.error and entry.time for entry in entries)


def test_every_real_graph_takes_its_inputs():
    for case in cases("-k", "^real/", "-x", "_bwd/"):
        inputs = [torch.empty(x.shape, dtype=x.dtype, device="meta") for x in case.inputs]
        assert all(y.numel() for y in contest.run(case.body, (inputs, [])))


def test_a_wrong_contestant_fails_and_the_others_go_on():
    (case,) = cases("-k", "pointwise/add/small$")
    wrong = replace(case, body=lambda a, b: a + b * 1.001 if type(a) is fw.Value else a + b)
    eager, fused, pytorch = contest.hold(wrong, "cpu", ["pytorch"], repeat=1)
    assert "off the reference" in eager.error and not fused.time
    assert pytorch.time and not pytorch.error


def test_a_peer_that_is_not_installed_is_reported(monkeypatch, capsys):
    monkeypatch.setitem(contest._PACKAGES, "pytorch", ("no_such_module", "some-peer"))
    (case,) = cases("-k", "pointwise/add/small$")
    result = summary.Result(case, "cpu", contest.hold(case, "cpu", ["pytorch"], repeat=1))
    assert result.entry("pytorch").error == "skipped: some-peer is not installed"
    assert "WARNING: PYTORCH DID NOT RUN on 1 " in list(summary.summarise([result]))[-1]
    with pytest.raises(SystemExit):
        peers.parse_options(["--peers", "pytorch"])
    assert "some-peer is not installed" in capsys.readouterr().err


def test_a_child_that_fails_crashes_or_hangs_costs_only_its_call():
    crashing, hanging = child.Child(int), child.Child(int)
    with pytest.raises(child.ChildError, match="ValueError: invalid literal"):
        crashing.call(int, "x")
    assert crashing.call(int, "3") == 3
    with pytest.raises(child.ChildError, match="ended with status 7"):
        crashing.call(os._exit, 7)
    with pytest.raises(child.ChildError, match="given up after 0.1 s"):
        hanging.call(time.sleep, 60, patience=0.1)


def test_peers_writes_the_programs_csv(device):
    flags = ["-k", "micro/sum/64$", "-d", device, "-n", "2"]
    ours = run(BENCH / "peers.py", *flags, "--peers", "pytorch", "--workers", "1")
    program = run("-m", "fusewright", "bench", *flags, "--format", "csv")
    assert ours.returncode == 0, ours.stderr
    assert ours.stdout.splitlines()[0] == program.stdout.splitlines()[0]
    rows = [(row["fuser"], row["shape"]) for row in csv.DictReader(ours.stdout.splitlines())]
    assert rows == [("eager", "64"), ("fused", "64"), ("pytorch", "64")]


def test_models_checks_and_times_a_model(device):
    flags = "--tiny --layers 1 --models bert --modes inference --backends fusewright -n 1 -d"
    result = run(BENCH / "models.py", *flags.split(), device)
    assert result.returncode == 0, result.stderr
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert [row["backend"] for row in rows] == ["eager", "fusewright"]
    assert 0 < float(rows[1]["own_first_call_s"]) < 0.9 * float(rows[1]["first_call_s"])
    assert all(float(row["step_ms"]) > 0 for row in rows)


def test_the_survey_finds_only_products_left_in_a_decoder():
    found = survey.survey("stablelm", "sm_90")
    assert (found.error, found.left) == ("", {})
    assert found.planned < 1.2 * found.ours


@pytest.mark.parametrize(("separator", "name"), [(";", "semicolons"), ("\t", "tabs")])
def test_plot_names_a_separator_that_is_not_a_comma(separator, name, tmp_path):
    plot = pytest.importorskip("plot")
    path = tmp_path / "saved_again.csv"
    path.write_text(peers.HEADER.replace(",", separator) + "\n")
    with pytest.raises(ValueError, match=f"is separated by {name}"):
        plot.read_points(path, "time")
