import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import proofbox
import pytest
from conftest import FIX, SLOW, SOURCE, WRONG, candidate, change


def test_threads_share_a_short_queue_and_get_their_own_results(project):
    cases = [(FIX, "resolved"), (WRONG, "tests_failed"), ("", "empty_patch"), ("x" * 5000, "infra_error")]

    def burst(name):
        results = scorer.score(candidate(cases[n % 4][0], id=(name, n)) for n in range(40))
        return sorted((result["id"], result["outcome"]) for result in results)

    with proofbox.Scorer(queue=3, max_line="4K", **project) as scorer, ThreadPoolExecutor() as pool:
        for name, found in zip("abc", pool.map(burst, "abc")):
            assert found == [((name, n), cases[n % 4][1]) for n in range(40)]


def test_every_way_of_cancelling_frees_the_worker(project):
    async def impatient():
        await asyncio.wait_for(asyncio.wrap_future(scorer.submit(candidate(SLOW))), 0.1)

    with proofbox.Scorer(jobs=1, queue=2, **project) as scorer:
        group = [scorer.submit(candidate(SLOW, id="group")) for _ in range(2)]
        scorer.cancel("group")
        assert [future.result(120)["error"] for future in group] == ["cancelled"] * 2
        with pytest.raises(asyncio.TimeoutError):
            asyncio.run(impatient())
        results = scorer.score([candidate(SLOW), candidate("", instance_id="other")])
        refusal = next(results)
        assert (refusal["error"], refusal["reason"].split()[0]) == ("unknown_instance", "other")
        results.close()
        result = scorer.submit(candidate(FIX)).result(120)
        assert (result["resolved"], result["index"], "id" in result) == (True, 5, False)


def test_results_hold_what_a_trainer_needs(project):
    broken = change("check.c", SOURCE, "#error no such luck\n")
    with proofbox.Scorer(log_tail="2K", **project) as scorer:
        fixed = scorer.submit(candidate(FIX)).result(120)
        failed = scorer.submit(candidate(broken)).result(120)
        brief = scorer.submit(candidate(broken, log_tail=10)).result(120)
        refused = scorer.submit(candidate(FIX, instance_id="other")).result(120)
    assert (fixed["strict"], fixed["benchmark_resolved"], fixed["log_tail"]) == (True, True, None)
    assert fixed["counts"] == {"fail_to_pass": {"passed": 1, "total": 1}, "pass_to_pass": {"passed": 0, "total": 0}}
    assert "no such luck" in failed["log_tail"]
    assert 0 < len(brief["log_tail"]) <= 10
    assert (refused["benchmark_resolved"], refused["counts"]) == (None, None)
    with proofbox.Scorer(strict=False, reference=False, **project) as scorer:
        assert scorer.submit(candidate(FIX)).result(120)["strict"] is False


def test_the_journal_has_the_ids_that_are_json(project, tmp_path):
    ids = [["step", 7], object(), "x" * 100_000]
    with proofbox.Scorer(out=tmp_path, **project) as scorer:
        assert [scorer.submit(candidate("", id=id)).result(120)["id"] for id in ids] == ids
    lines = subprocess.check_output([proofbox.binary(), "report", tmp_path, "--json"]).splitlines()
    assert [json.loads(line).get("id") for line in lines] == [["step", 7], None, None]


def test_a_latin_1_patch_is_graded_as_its_bytes(project):
    source = b'int main(void) { return (unsigned char)"\xe9"[0] - 0xe9; }\n'.decode(errors="surrogateescape")
    latin = candidate(change("check.c", SOURCE, source))
    with proofbox.Scorer(**project) as scorer:
        assert scorer.submit(latin).result(120)["resolved"]
    assert proofbox.evaluate(predictions=[latin], **project)[0]["resolved"]


def test_closing_waits_unless_told_not_to(project):
    with proofbox.Scorer(**project) as scorer:
        future = scorer.submit(candidate(WRONG))
    assert future.result(0)["resolved"] is False
    with pytest.raises(proofbox.ProofboxError, match="closed"):
        scorer.submit(candidate(FIX))

    scorer = proofbox.Scorer(**project)
    future = scorer.submit(candidate(SLOW))
    scorer.submit(candidate("", instance_id="other")).result(120)
    scorer.close(wait=False)
    assert future.result(0)["error"] == "interrupted"


def test_the_death_of_the_binary_reaches_every_caller(project):
    with proofbox.Scorer(**project) as scorer:
        future = scorer.submit(candidate(SLOW))
        scorer._process._child.kill()
        with pytest.raises(proofbox.ProofboxError, match="status -9"):
            future.result(120)
        with pytest.raises(proofbox.ProofboxError, match="status -9"):
            scorer.submit(candidate(FIX))


def test_a_bad_dataset_fails_at_once(tmp_path):
    with pytest.raises(proofbox.BadInput, match="none.jsonl"):
        proofbox.Scorer(tmp_path / "none.jsonl")


def test_half_a_line_ends_the_scorer(project, monkeypatch):
    def torn(line):
        write(line[:20])
        raise KeyboardInterrupt

    with proofbox.Scorer(**project) as scorer:
        write = scorer._write
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(scorer, "_write", torn)
            scorer.submit(candidate(WRONG))
        with pytest.raises(proofbox.ProofboxError, match="partly sent"):
            scorer.submit(candidate(FIX))
