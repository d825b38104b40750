import json
import re
from pathlib import Path

import pytest

from fashion_its import InputError
from fashion_its.cli import flags
from fashion_its.configs import load_config, loading
from fashion_its.configs.settings import SETTINGS, Setting
from fashion_its.studies.sweep import trainings
from fashion_its.training.logs import read_log
from fashion_its.workdir.folder import Workdir
from tests.program import run

PAGE = (Path(__file__).parents[1] / "docs" / "config.md").read_text()
DATA = "synthetic:owners=4,posts=21,image=4,vocabulary=0"


def parsed(*words):
    command = flags.parse(["train", "--data=d", "--workdir=w", *words])
    return load_config(command.flags.config, command.overrides)


def test_flags_come_in_any_order_and_take_the_settings_types():
    config = parsed(
        "--config.train.steps=1e3",
        "--config.model.options.hidden=7",
        "--config=configs/paper.py",
        "--config.model.images=false",
        "--config.table.columns",
        "owner=7",
    )
    assert (config.train.steps, config.model.images, config.table.columns) == (
        1000,
        False,
        "owner=7",
    )
    assert (config.model.metric, config.model.options.to_dict()) == ("full", {"hidden": 7})
    assert parsed('--config.model.options={"intra_set": false}').model.options.intra_set is False


@pytest.mark.parametrize(("text", "value"), [(".5", 0.5), ("2.", 2), ("1_000", 1000), ("-1", -1)])
def test_an_option_takes_a_number_as_people_type_it(text, value):
    assert parsed("--config.train.options.margin", text).train.options.margin == value


@pytest.mark.parametrize(
    ("preset", "key", "text"),
    [
        ("paper", "model.options.intra_set", "no"),
        ("pcd", "model.options.cosine", "alway"),
        ("pcd", "train.options.margin", "0,5"),
    ],
)
def test_an_option_of_the_wrong_kind_is_refused_before_a_run_begins(tmp_path, preset, key, text):
    with pytest.raises(InputError, match=f"{key} is '{text}'; give"):
        run("train", {f"config.{key}": text}, config=preset, data=DATA, workdir=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.trian.steps=1", "mean train.steps"),
        ("--config.train.batch-size=3", "mean train.batch_size"),
        ("--config.train.options.margin", "Missing value"),
        ("--config.train.stepz=1", "mean train.steps"),
        ("--config.seed.x=1", "Unknown config key seed.x"),
        ("--config.train.batch_size=0", "whole number from 1"),
        ("--config.train.optimizer=adam", "one of sgd, adamw"),
        ("stray", "Unexpected argument"),
    ],
)
def test_a_bad_flag_is_an_input_error(flag, message):
    with pytest.raises(InputError, match=message):
        parsed(flag)


def test_the_docs_list_every_setting_with_its_default():
    listed, paper = {}, loading.flatten(load_config("paper"))
    for keys, values in re.findall(r"^\| (`[^|]+`) \|([^|]*)\|", PAGE, re.M):
        names, shown = re.findall("`(.*?)`", keys), values.replace("`", "").strip().split(", ")
        listed |= dict(zip(names, shown * len(names), strict=False))
    for key, setting in SETTINGS.items():
        if not key.startswith("table."):
            shown = listed[f"{key}.*" if setting.default == {} else key]
            expected = "" if paper[key] in (None, {}) else paper[key]
            assert (setting.checked(key, shown) if shown else "") == expected, key


@pytest.fixture
def upgrade(monkeypatch):
    """Plays a later release, with a new setting and another `pcd`."""

    def now():
        monkeypatch.setitem(SETTINGS, "train.novelty", Setting(3))
        real = loading._preset_file
        later = {"get_config": lambda: load_config("paper", {"train.novelty": 4})}
        monkeypatch.setattr(loading, "_preset_file", lambda n: later if n == "pcd" else real(n))
        assert load_config("pcd").model.metric == "full"

    return now


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_run_goes_on_with_its_own_recipe(tmp_path, upgrade, version):
    changes = loading._variants()["pcd_released"][1] | {"model.width": 4, "model.hidden": 4}
    changes |= {"train.gradient": "full", "features.recipe": 1}  # as in every run of version 1
    (tmp_path / "mine.py").write_text(
        "from fashion_its.configs import load_config\n"
        f"def get_config(): return load_config('pcd', {changes})"
    )
    same = {"config": tmp_path / "mine.py", "data": DATA, "workdir": tmp_path / "run"}
    run("train", same, {"config.train.steps": 0}, encode=False)
    if version == 1:
        manifest = Workdir(tmp_path / "run").manifest() | {"format_version": 1}
        del manifest["presets"]
        (tmp_path / "run/run.json").write_text(json.dumps(manifest))
    upgrade()
    for steps in (0, 1):
        run("train", same, {"config.train.steps": steps}, encode=False)
    config = Workdir(tmp_path / "run").describe().config
    assert (config.model.metric, config.train.novelty) == ("pcd", 3)
    assert [row["step"] for row in read_log(tmp_path / "run")] == [1]
    with pytest.raises(InputError, match="model.metric: 'pcd' there, 'posterior' now"):
        run("train", same, config="brands")


def test_an_older_study_keeps_its_results(tmp_path, upgrade, monkeypatch):
    (tmp_path / "study.py").write_text("def get_study(): return {'variants': {'a': {}}}")
    same = {"study": tmp_path / "study.py", "config": "pcd", "data": DATA, "seeds": 1}
    same |= {"config.train.steps": 0, "config.model.hidden": 4, "config.model.width": 4}
    printed = run("sweep", same, workdir=tmp_path / "out")
    upgrade()
    monkeypatch.delattr(trainings, "train")
    assert run("sweep", same, workdir=tmp_path / "out") == printed
