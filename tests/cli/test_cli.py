import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_same, data_files, flip, read_manifest, write_manifest

import pager
from pager.cli import demo, main


def test_convert_then_append(run, tmp_path, path):
    source = tmp_path / "a.npy"
    np.save(source, np.arange(600))
    assert "1,200 rows" in run("convert", source, source, path, "--page-bytes", "1KiB")
    assert "it holds a dataset" in run("convert", source, path, status=1)
    run("convert", source, path, "--mode", "append")
    assert_same(pager.open(path)[:], {"data": np.tile(np.arange(600), 3)})


def test_info(run, ds, path):
    report = json.loads(run("info", path, "--json"))
    assert (report["rows"], report["pages"], report["nbytes"]) == (5000, 11, ds.nbytes)
    assert report["fields"]["x"] == {
        "kind": "dense",
        "dtype": "float32",
        "shape": [32],
        "categories": None,
        "attrs": {},
        "encoding": "raw",
        "ratio": 1,
    }
    assert "x      dense  float32  (32,)      625.0 KiB" in run("info", path)


def test_info_counts_the_manifest(run, path):
    pager.write(path, {"id": ["a"]}, attrs={"notes": "x" * 3_000_000})
    on_disk = sum(file.stat().st_size for file in path.iterdir())
    assert json.loads(run("info", path, "--json"))["stored_bytes"] == on_disk
    assert "on disk: 2.9 MiB" in run("info", path)


def test_head(run, ds, path):
    assert run("head", path) == f"{ds.head()}\n"
    shown = run("head", path, "-n", 2, "--fields", "y")
    assert shown == "   y\n   int64\n0  0\n1  1\n\n2 of 5,000 rows\n"
    assert "--rows must be" in run("head", path, "--rows", -1, status=1)


def test_source_options(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text('p,x,1,"2,5"\ne,x,,3\np,y,4,5\n')
    assert "3 rows" in run("info", "a.csv", "--cache", "c")
    assert "`pager convert`, or open it with --cache DIR" in run("info", "a.csv", status=1)
    fields = "--fields", "x=2,3", "--fields", "y=0", "--fields", "1", "--fields", "one=2,"
    run("convert", "a.csv", "train", "--no-header", "--fill", "2=-1", *fields)
    expected = {
        "x": [[1, 2.5], [-1, 3], [4, 5]],
        "y": [0, 1, 0],
        "1": [0, 0, 1],
        "one": [[1], [-1], [4]],
    }
    assert {name: array.tolist() for name, array in pager.open("train")[:].items()} == expected
    assert "2 categories" in run("info", "train")
    (tmp_path / "b.csv").write_text("e,x\ne,y\n")
    assert "with --header or --no-header" in run("convert", "b.csv", "test", status=1)
    run("convert", "b.csv", "test", "--no-header", "--like", "train", "--fields", "y=0")
    assert pager.open("test")[:]["y"].tolist() == [1, 1]


def test_kinds(run, tmp_path, path):
    (tmp_path / "a.jsonl").write_text('{"t": [1, 2], "id": 7}')
    assert "FIELD=KIND" in run("convert", tmp_path / "a.jsonl", path, "--kinds", "t", status=1)
    run("convert", tmp_path / "a.jsonl", path, "--kinds", "t=ragged,id=category")
    fields = pager.open(path).fields
    assert (fields["t"].kind, fields["id"].categories) == ("ragged", ("7",))


def test_files_in_place_and_export(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.arange(13, dtype=">u2").tofile("a.bin")
    raw = "a.bin", "--dtype", ">u2", "--shape", "3", "--offset", "2"
    assert "read in place" in run("info", *raw) and "readable, 4 rows" in run("verify", *raw)
    assert json.loads(run("scan", *raw, "--json"))["rows"] == 4
    for name in ("out.zarr", "out.npy", "out.fvecs"):
        assert run("export", *raw, name) == f"{name}: 4 rows, 24 B\n"
        assert pager.open(name)[:]["data"].ravel().tolist() == list(range(1, 13))
    assert "replaces nothing" in run("export", *raw, "out.npy", status=1)


@pytest.mark.filterwarnings("always::RuntimeWarning")
def test_names_from_files_are_escaped(tmp_path, monkeypatch, capsys):
    def check(*arguments, status=0):
        assert main(arguments) == status
        text = "".join(capsys.readouterr())
        assert text.replace("\n", "").isprintable() and "\n!" not in text
        assert r"\x1b[2J" in text or r"\u001b[2J" in text

    monkeypatch.chdir(tmp_path)
    odd = "\x1b[2J\x9b\x7f\N{RIGHT-TO-LEFT OVERRIDE}\r\n!"
    members = {odd: np.array([odd, "b"]), f"{odd}scalar": np.array(1), "x": np.ones(2)}
    np.savez(f"{odd}.npz", **members)
    np.savez("rows.npz", **members, y=np.ones(3))
    pager.write("attrs", {"x": np.ones(1)}, attrs={odd: odd, "lone": "\ud800"})
    check("convert", f"{odd}.npz", odd)
    os.symlink(odd, "link")
    for name in (odd, "link", "attrs"):
        check("info", name)
        check("info", name, "--json")
    check("verify", odd)
    check("scan", odd, "--device", "cpu")
    check("export", "attrs", f"{odd}.npy")
    check("export", "link", "a.npy", status=1)
    check("convert", "rows.npz", "rows", status=1)
    check("info", "link", "--fields", "absent", status=1)
    check("info", f"{odd}absent", status=1)
    manifest = read_manifest(tmp_path / "attrs") | {"attrs": {}}
    manifest["fields"][0]["attrs"] = {"numpy_dtype": odd}
    write_manifest(tmp_path / "attrs", manifest)
    check("info", "attrs")
    flip(data_files(tmp_path / odd)[0], 0)
    check("verify", "link", status=1)


def test_an_error_is_one_line(run, ds, path, tmp_path):
    assert "ok, 5,000 rows" in run("verify", path)
    flip(data_files(path)[0], 5000)
    for arguments, message in [
        (["verify", path], "checksum"),
        (["scan", path, "--device", "cpu"], "checksum"),
        (["scan", path, "--device", "cpu", "--memory", "1KiB"], "minimum"),
        (["scan", path, "--memory", "much"], "256MiB"),
        (["info", tmp_path / "absent"], "absent: No such file"),
    ]:
        (line,) = run(*arguments, status=1).splitlines()
        assert line.startswith("pager: ") and message in line


def test_demo_checks_its_result_and_tidies_up(run, tmp_path, device, monkeypatch):
    arguments = ["demo", "--size", "16MiB", "--dir", tmp_path, "--device", device]
    assert "GB/s" in run(*arguments)
    real = demo._write
    monkeypatch.setattr(demo, "_write", lambda *a, **k: real(*a, **k) + 1)
    assert main(list(map(str, arguments))) == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["convert", "verify", "scan"])
def test_progress_bars_appear_on_a_terminal(ds, path, tmp_path, command):
    np.save(tmp_path / "a.npy", np.arange(9))
    arguments = {"convert": [tmp_path / "a.npy", tmp_path / "new"], "verify": [path]}
    arguments["scan"] = [path, "--device", "cpu"]
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    line = [sys.executable, "-m", "pager", command, *arguments[command]]
    subprocess.run(line, stdout=subprocess.DEVNULL, stderr=theirs, cwd=ROOT, check=True)
    os.close(theirs)
    with contextlib.closing(os.fdopen(ours, "rb", 0)) as terminal:
        assert f"{command.replace('scan', 'epoch 0')}:   0%|" in terminal.read(4096).decode()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert a.npy train", "use --mode append or --mode overwrite"),
        ("convert a.npy a.npy --mode append", "--mode append refuses this path"),
        ("convert a.npy new --page-bytes 1G", "pager: --page-bytes must be"),
        ("convert a.npy new --format numpy", "pager: --format must be"),
        ("convert a.npy new --fill none", "--fill takes NUMBER"),
        ("info a.npy --cache-bytes 1GiB", "--cache-bytes limits a cache, so it needs --cache"),
        ("scan train --device gpu", "pager: --device must be"),
        ("scan train --device cuda --framework numpy", "numpy has no arrays on --device cuda"),
        ("scan train --device cpu --memory 1", "--memory 1 cannot hold a page"),
        ("scan train --device cpu --memory 1", "smaller page_bytes"),  # scan has no such flag
        ("scan train --world-size 20", "Use --drop-last, fewer ranks or a larger --batch-size"),
        ("scan format=old/train", "pager: format=old/train: No such file"),
    ],
)
def test_errors_speak_of_flags(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.arange(9))
    pager.write("train", np.arange(9))
    assert message in run(*arguments.split(), status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *((command, "are required") for command in ("convert", "export", "info", "verify", "scan")),
        ("info a --shape wide", "expected integers"),
        ("info a --storage-options anon", "expected JSON"),
    ],
)
def test_wrong_usage_is_two_lines(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    usage, error = capsys.readouterr().err.splitlines()
    assert usage.endswith("[options]") and message in error


def test_no_arguments_list_the_commands(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "describe a dataset" in capsys.readouterr().err


def test_standard_output_may_be_closed(ds, path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["verify", str(path)]) == 0


def test_info_stays_legible(run, path):
    pager.write(path, {"名前": [1], "e\u0301": [1], "a": [1]}, attrs={"ids": list(range(9000))})
    lines = run("info", path).splitlines()
    assert "1 row," in lines[0]
    assert [line.partition("dense")[0] for line in lines[4:7]] == [
        "名前   ",
        "e\u0301      ",
        "a      ",
    ]
    assert len(lines[-1]) < 1100 and lines[-1].endswith("(--json has all)")


def test_names_that_the_terminal_cannot_encode(path):
    pager.write(path, {"é": [1]})
    line, ascii = [sys.executable, "-m", "pager", "info", path], {"PYTHONIOENCODING": "ascii"}
    assert b"\\xe9" in subprocess.check_output(line, cwd=ROOT, env=os.environ | ascii)


def test_a_scan_of_few_rows_makes_one_batch_of_them(run, ds, path):
    shown = run("scan", path, "--device", "cpu", "--drop-last")
    assert "in batches of 5,000" in shown and "nothing read" not in shown


def test_demo_checks_its_arguments_before_it_writes(run, tmp_path, monkeypatch):
    monkeypatch.delattr(demo, "_write")
    assert "--device must be" in run("demo", "--device", "gpu", status=1)
    assert "GPU" in run("demo", "--device", "cuda:99", status=1)
    assert "absent: No such file" in run("demo", "--dir", tmp_path / "absent", status=1)


def test_convert_warns_of_a_target_named_like_another_format(ds, path, tmp_path, capsys):
    assert main(["convert", str(path), str(tmp_path / "out.zarr")]) == 0
    assert "not zarr, despite its name" in capsys.readouterr().err


def test_ctrl_c_while_the_workers_start(tmp_path, path):
    np.save(tmp_path / "a.npy", np.arange(9))
    code = (
        "import signal, sys; from pager.cli import main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    )
    line = [sys.executable, "-c", code, "convert", *[tmp_path / "a.npy"] * 40, path, "--jobs", "2"]

    def is_importing(pid):
        return b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes() and (
            b"numpy" in Path(f"/proc/{pid}/maps").read_bytes()
        )

    def workers(parent):
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                    yield is_importing(stat.parent.name)

    with subprocess.Popen(line, cwd=ROOT, stderr=subprocess.PIPE, process_group=0) as process:
        while process.poll() is None and not any(workers(process.pid)):
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate()[1] == b"pager: interrupted\n"
    assert process.returncode == 130 and not (path / "manifest.pager").exists()
