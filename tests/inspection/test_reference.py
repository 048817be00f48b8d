"""`schema` and `generators`: the descriptions of the settings."""

import json

import jsonschema
import pandas as pd
import pytest
from conftest import cli

import playhead
from playhead.base.yaml_files import read_yaml


@pytest.mark.parametrize("recipe", ["auto", "deezer", "emi"])
def test_the_schema_accepts_what_init_writes_and_refuses_a_misspelling(log, recipe, tmp_path):
    users = pd.DataFrame({"user": range(99), "age": range(99)})
    playhead.init(log, "label", tmp_path / "config.yaml", recipe=recipe, join=[users])
    config = read_yaml(tmp_path / "config.yaml")
    schema = playhead.schema()
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"features": [{"kind": "count", "key": "user"}]}, schema)


def test_generators_are_listed_with_their_settings():
    generators = json.loads(cli("generators", "--json").stdout)
    settings = {generator["kind"]: generator["settings"] for generator in generators}
    alpha = {"name": "alpha", "required": False, "default": 10, "description": ""}
    assert alpha in settings["target_mean"]
