import pytest

from chaos.audit import Audit
from chaos.plan import Kind
from chaos.run import run


@pytest.mark.timeout(300)
def test_a_short_run_passes(tmp_path):
    audit = Audit(run(tmp_path, seed=1, jobs=6000, faults=60))
    assert audit.problems() == {}
    assert len(audit.evidence.faults) == 60
    assert {fault.kind for fault in audit.evidence.faults} == set(Kind)
    assert audit.repeats, "no fault struck a running job"


@pytest.mark.full
def test_the_same_run_fails_without_recovery(tmp_path):
    audit = Audit(run(tmp_path, seed=1, jobs=6000, faults=60, recovery=False, patience=15))
    assert audit.problems()["lost"]
    assert any(key.startswith("jobpool:held:") for key in audit.problems()["left behind"])
