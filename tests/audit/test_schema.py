"""The published JSON Schema describes the files that are written."""

import json
from pathlib import Path

import pytest
from audit.kinds import KINDS, SAMPLES
from jsonschema import Draft202012Validator

from riskcert.api.certificates import encode_certificate
from riskcert.certificate import schema

PUBLISHED = json.loads((Path(__file__).parents[2] / "docs/certificate.schema.json").read_text())


def test_published_schema_is_current():
    current = json.loads(json.dumps(schema.json_schema()))
    assert current == PUBLISHED, "docs/file-format.md says how to write it again"
    Draft202012Validator.check_schema(PUBLISHED)


@pytest.mark.parametrize("kind", KINDS)
def test_saved_files_match_the_schema(kind):
    for content in encode_certificate(KINDS[kind]()), (SAMPLES / f"{kind}.json").read_bytes():
        document = json.loads(content)
        Draft202012Validator(PUBLISHED).validate(document)


def test_schema_validates_the_results():
    document = json.loads((SAMPLES / "held-out.json").read_bytes())
    del document["results"]["recall"]["cat"]["upper"]
    assert not Draft202012Validator(PUBLISHED).is_valid(document)
