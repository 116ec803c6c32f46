"""Every kind of evidence has a stored record, an analyzer and a checker."""

import copy
import pickle
from typing import get_args

import pytest
from audit.kinds import KINDS

from riskcert.audit.registry import CHECKERS
from riskcert.certificate.schema import Source
from riskcert.certificate.schema.records import SourceRecord
from riskcert.evidence.registry import ANALYZERS, get_analyzer_type


def test_registries_have_the_same_keys():
    assert set(ANALYZERS) == set(CHECKERS) == set(get_args(Source))


def test_unknown_kind_gets_no_theorem():
    class Unknown(SourceRecord, frozen=True, tag="unknown"):
        pass

    with pytest.raises(TypeError, match="Unknown"):
        get_analyzer_type(Unknown())


@pytest.mark.parametrize("kind", KINDS)
def test_pickled_certificate_gives_the_same_results(kind):
    certificate = KINDS[kind]()
    expected = certificate.to_dict()
    assert pickle.loads(pickle.dumps(certificate)).to_dict() == expected
    assert copy.deepcopy(certificate).to_dict() == expected
