"""The schema of model files: it matches the permanent files, and hides the classes' names."""

import dataclasses
import json
import zipfile

import pytest

import panne
from panne.errors import ModelFileError
from panne.persistence.schema import FORMAT, RECORD_TYPES
from tests.models.samples import FOLDER

CURRENT_FILES = sorted(FOLDER.glob(f"format-{FORMAT}-*.panne"))


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("model.json"), archive.read("arrays.bin")


def test_schema_has_exactly_the_records_of_the_permanent_files():
    """A failure means that the format has changed, or that a record type has no permanent file."""
    actual = set()

    def collect_record(value):
        if "fields" in value:
            actual.add((value["type"], *value["fields"]))
        return value

    for path in CURRENT_FILES:
        json.loads(read_members(path)[0], object_hook=collect_record)
    assert actual == {(tag, *record.attributes) for tag, record in RECORD_TYPES.items()}


@pytest.mark.parametrize("tag", RECORD_TYPES)
def test_schema_stores_every_attribute(tag):
    python_class, attributes = RECORD_TYPES[tag]
    expected = [field.name for field in dataclasses.fields(python_class)]
    assert sorted(attributes.values()) == sorted(expected)


def test_file_keeps_the_keys_of_renamed_attributes(tmp_path):
    path = FOLDER / "format-3-isotropic.panne"
    model = panne.load(path)
    assert model.solution.components[0].basis.rotation.directions.shape == (2, 2)
    model.save(tmp_path / "model")
    (text, numbers), (expected_text, expected_numbers) = map(
        read_members, (tmp_path / "model", path)
    )
    assert json.loads(text)["record"] == json.loads(expected_text)["record"]
    assert numbers == expected_numbers


@pytest.mark.parametrize("name", ["panne", "panne-classic", "groupsam"])
@pytest.mark.parametrize("file_format", range(1, FORMAT))
def test_migrated_model_is_saved_in_the_current_format(file_format, name, tmp_path):
    model = panne.load(FOLDER / f"format-{file_format}-{name}.panne")
    model.save(tmp_path / "model")
    assert json.loads(read_members(tmp_path / "model")[0])["format"] == FORMAT
    assert str(panne.load(tmp_path / "model").summary()) == str(model.summary())


@pytest.mark.parametrize(
    ("old", "new"), [(b',"rows_wild":0', b""), (b'"rows_wild":0', b'"outlier_count":0')]
)
def test_missing_key_is_refused_despite_a_default_value(old, new, tmp_path):
    text, numbers = read_members(FOLDER / "format-3-panne.panne")
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("model.json", text.replace(old, new))
        archive.writestr("arrays.bin", numbers)
    with pytest.raises(ModelFileError, match="Record.rows_wild is not valid"):
        panne.load(tmp_path / "model")
