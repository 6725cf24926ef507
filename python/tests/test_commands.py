import proofbox
import pytest
from conftest import FIX, WRONG, candidate


def test_evaluate_keeps_the_order_and_leaves_no_file(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = proofbox.evaluate(predictions=(candidate(patch) for patch in [WRONG, FIX, None]), **project)
    assert [result["outcome"] for result in results] == ["tests_failed", "resolved", "empty_patch"]
    assert set(results[1]) == proofbox.Result.__required_keys__
    assert not list(tmp_path.iterdir())


def test_evaluate_grades_gold_and_keeps_reports_when_asked(project, tmp_path):
    [result] = proofbox.evaluate(predictions="gold", out=tmp_path, run_id="mine", fail_fast=True, cold=False, **project)
    assert result["resolved"] and result["trades"]["fail_fast"]
    assert (tmp_path / "gold.mine.json").exists()


def test_evaluate_is_strict_unless_told_not_to_be(project):
    [by_default] = proofbox.evaluate(predictions="gold", **project)
    [lax] = proofbox.evaluate(predictions="gold", strict=False, reference=False, **project)
    assert (by_default["strict"], lax["strict"]) == (True, False)


def test_bad_input_is_an_exception(project):
    with pytest.raises(proofbox.BadInput, match="--no-such-flag"):
        proofbox.evaluate(predictions="gold", no_such_flag=1, **project)
    with pytest.raises(proofbox.BadInput, match="no root filesystem"):
        proofbox.run(["true"], rootfs="none")


def test_run_passes_streams_and_tells_a_timeout(tmp_path):
    (tmp_path / "file").write_text("seen ")
    script = 'cat file -; echo "$A$B" >&2; echo made > out; exit 124'
    ran = proofbox.run(["sh", "-c", script], input=b"\xff", checkout=tmp_path, env=["A=1", "B=2"], copy_out="out")
    assert (ran.outcome, ran.exit_status, ran.stdout) == ("exited", 124, b"seen \xff")
    assert ran.stderr.endswith(b"12\n")
    assert (tmp_path / "out").read_text() == "made\n"
    assert proofbox.run(["sleep", "600"], timeout=0.2, no_checkout=True).outcome == "timeout"
