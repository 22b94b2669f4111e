"""Model files."""

import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import panne
from panne.errors import ModelFileError
from panne.persistence.archive import LIMITS
from panne.persistence.schema import FORMAT
from tests.models.samples import CASES, FOLDER, predictions, sample_data, sample_model

DATA = sample_data()
READER = """
import pickle, sys, panne
from pathlib import Path
from tests.models.samples import predictions, sample_data

models = {path.stem: panne.load(path) for path in Path(sys.argv[1]).glob("*.panne")}
new = sample_data(60, seed=3)
answers = {name: (predictions(model, new), str(model.summary())) for name, model in models.items()}
Path(sys.argv[1], "answers").write_bytes(pickle.dumps(answers))
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "fit.panne"
    sample_model("panne-poisson").save(path)
    return path


def edited(path, change, **settings):
    with zipfile.ZipFile(path) as archive:
        document, numbers = json.loads(archive.read("model.json")), archive.read("arrays.bin")
    change(document)
    with zipfile.ZipFile(path.with_name("edited"), "w", **settings) as archive:
        archive.writestr("model.json", json.dumps(document))
        archive.writestr("arrays.bin", numbers)
    return path.with_name("edited")


def part(document, *names):
    node = document["record"]
    for name in names:
        node = node[name] if isinstance(name, int) else node["fields"][name]
    return node["fields"]


def test_every_model_answers_identically_in_a_new_process(tmp_path):
    for name in CASES:
        sample_model(name).save(tmp_path / f"{name}.panne")
    subprocess.run(
        [sys.executable, "-c", READER, tmp_path], check=True, cwd=Path(__file__).parents[1]
    )
    answers, new = pickle.loads((tmp_path / "answers").read_bytes()), sample_data(60, seed=3)
    for name in CASES:
        table, summary = answers[name]
        expected = predictions(sample_model(name), new)
        pd.testing.assert_series_equal(table.iloc[:, 0], expected.iloc[:, 0], check_exact=True)
        # The last bit of a standard error can differ between two processes.
        pd.testing.assert_frame_equal(table, expected, rtol=1e-14, atol=1e-15)
        assert summary == str(sample_model(name).summary())


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.panne")), ids=lambda path: path.stem)
def test_files_of_earlier_releases_still_load(path):
    model, rows = panne.load(path), pd.read_csv(FOLDER / "rows.csv", parse_dates=["day"])
    expected = pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(predictions(model, rows), expected, check_dtype=False, rtol=1e-8)
    assert model.selected[0] in str(model.summary()) and model.plot().axes


def test_a_loaded_model_takes_its_rows_as_data(saved):
    model, loaded = sample_model("panne-poisson"), panne.load(saved)
    arguments = {"scale": "response", "simultaneous": True}
    assert loaded.partial_dependence("x", **arguments).equals(
        model.partial_dependence("x", **arguments)
    )
    assert loaded.path.equals(model.path) and loaded.nodes.equals(model.nodes)
    assert len(loaded.plot().axes) == len(model.selected)
    for method in ("partial_residuals", "diagnostics", "concurvity", "residuals"):
        with pytest.raises(panne.PanneError, match="pass data="):
            getattr(loaded, method)()
        np.testing.assert_allclose(getattr(loaded, method)(data=DATA), getattr(model, method)())
    assert loaded.at(1, DATA).predict(DATA).equals(model.at(1).predict(DATA))
    loaded.save(saved.with_name("again"))
    assert saved.with_name("again").read_bytes() == saved.read_bytes()


def test_a_file_holds_no_rows_and_no_functions(tmp_path):
    weights, functions = DATA.z.to_numpy(), {"half": lambda x: x / 2}
    model = panne.fit("y ~ s(x) + half(v)", DATA, weights=weights, functions=functions)
    model.save(tmp_path / "fit")
    content = (tmp_path / "fit").read_bytes()
    for column in ("y", "x", "z"):
        found = [
            v.tobytes() in content or repr(float(v)).encode() in content
            for v in DATA[column].to_numpy()
        ]
        assert sum(found) <= (10 if column == "x" else 0)  # the range, and a node's centre
    with pytest.raises(panne.PanneError, match="functions="):
        panne.load(tmp_path / "fit").predict(DATA)
    loaded = panne.load(tmp_path / "fit", functions=functions)
    assert loaded.predict(DATA).equals(model.predict(DATA))
    for needs_weights in (loaded.update, loaded.diagnostics):
        with pytest.raises(panne.PanneError, match="an array"):
            needs_weights(data=DATA)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    (tmp_path / "fit").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        sample_model("ordinary").save(tmp_path / "fit")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(0, 0.999), st.integers(0, 255))
def test_damage_is_reported_or_harmless(saved, share, flip):
    content = bytearray(saved.read_bytes())
    at = int(share * len(content))
    content[at] ^= flip
    saved.with_name("damaged").write_bytes(content if flip else content[:at])
    try:
        loaded = panne.load(saved.with_name("damaged"))
    except ModelFileError as error:
        assert "damaged" in str(error) or "too large" in str(error)
    else:
        assert loaded.predict(DATA).equals(sample_model("panne-poisson").predict(DATA))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format=FORMAT + 1), "Upgrade panne"),
        (lambda d: d["record"].update(type="os.system"), "unknown type"),
        (lambda d: part(d, "solution").update(nobs="many"), "Solution.nobs"),
        (lambda d: part(d, "solution")["coefficients"].update(shape=[2**30, 2**20]), "damaged"),
        (lambda d: part(d, "solution")["coefficients"].update(dtype="O"), "array is not valid"),
        (lambda d: part(d, "solution", "components", 1, "basis").update(count=10**12), r"s\(g\)"),
        (lambda d: part(d, "spec", "variables", 0).update(expression="eval('1')"), "no function"),
        (lambda d: part(d, "spec", "terms", 0).update(columns=[7]), "damaged"),
    ],
)
def test_an_edited_file_is_refused(saved, change, message):
    with pytest.raises(ModelFileError, match=message):
        panne.load(edited(saved, change))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_vanishing_width_can_still_be_written_out(saved):
    model = panne.load(saved)
    model.solution.components[0].basis.widths[:] = 5e-324
    assert "4.94066e-324" in str(model.equation())


def test_other_files_and_large_ones_are_refused(saved, monkeypatch):
    saved.with_name("pickled").write_bytes(pickle.dumps(sample_model("ordinary")))
    with pytest.raises(ModelFileError, match="not a panne model file"):
        panne.load(saved.with_name("pickled"))
    with pytest.raises(ModelFileError, match="compressed"):
        panne.load(edited(saved, len, compression=zipfile.ZIP_DEFLATED))
    monkeypatch.setitem(LIMITS, "model.json", 1000)
    for use in (panne.load, sample_model("ordinary").save):
        with pytest.raises(ModelFileError, match="too large"):
            use(saved)
