import pytest

from chaos.audit import Audit
from chaos.plan import FaultKind
from chaos.run import run

SIZE = {"seed": 1, "jobs": 10_000, "faults": 100}


@pytest.mark.timeout(400)
def test_a_short_run_passes(tmp_path):
    evidence = run(tmp_path, **SIZE)
    audit = Audit(evidence)
    assert audit.problems() == {}
    assert len(evidence.faults) == SIZE["faults"]
    assert {fault.kind for fault in evidence.faults} == set(FaultKind)
    assert {evidence.jobs[run.number] for run in evidence.runs} == set(evidence.kinds)
    assert {cause for _, cause in audit.repeats} & set(FaultKind), "no fault struck a running job"


@pytest.mark.full
@pytest.mark.timeout(400)
def test_the_same_run_fails_without_recovery(tmp_path):
    problems = Audit(run(tmp_path, **SIZE, recovery=False, timeout=20)).problems()
    assert problems["lost"]
    assert any(key.startswith("resque:jobpool:held:") for key in problems["left behind"])
