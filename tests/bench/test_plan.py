from dataclasses import replace

import pytest

from ccbm import CcbmError, LanguageModel
from ccbm.bench.plan import PLAN_FILE, RECORD_FILE, Plan, claim_folder
from ccbm.core.files import digest, write_json
from ccbm.settings import FORMAT_VERSION, Settings
from tests.support.datasets import write_dataset
from tests.support.photos import write_photos


def test_showing_photos_is_another_plan_and_a_released_plan_is_the_same(tmp_path):
    photos = write_photos(tmp_path, count=1)
    text, shown = (
        Plan(photos, None, Settings(), tasks=2, llm=LanguageModel("m", show_photos=show_photos)).describe()
        for show_photos in (False, True)
    )
    released = {"model": "m", "domain": None, "prompts": ["features", "context", "superclass"], "visual_only": True}
    assert text["concepts"] == digest([None, released])
    assert [name for name in text if text[name] != shown[name]] == ["concepts"]


@pytest.mark.parametrize("version_in_settings_file", [1, FORMAT_VERSION])
def test_a_folder_begun_in_format_1_resumes(tmp_path, version_in_settings_file):
    settings, folder = Settings(format_version=version_in_settings_file), tmp_path / "bench"
    plan = Plan(write_photos(tmp_path / "photos", count=1), None, settings, tasks=2)
    assert plan.settings.format_version == FORMAT_VERSION
    old = plan.describe() | {"format_version": 1, "settings": Settings(format_version=1).model_dump()}
    write_json(folder / PLAN_FILE, old)
    write_json(record := folder / "seed-1" / "anchored" / RECORD_FILE, {})
    claim_folder(folder, plan.describe())
    assert record.exists()
    with pytest.raises(CcbmError, match="differs in: settings"):
        claim_folder(folder, Plan(plan.data, None, settings.override(encoder="other"), tasks=2).describe())


@pytest.mark.parametrize("stored", [[], {}, {"format_version": 1, "settings": {"learning": {"seed": 10**30}}}])
def test_a_damaged_plan_is_named(tmp_path, stored):
    write_json(tmp_path / PLAN_FILE, stored)
    with pytest.raises(CcbmError, match=f"{PLAN_FILE} is damaged"):
        claim_folder(tmp_path, {})


def test_the_options_for_reading_and_exact_concepts_are_part_of_a_plan(tmp_path):
    data = write_dataset(tmp_path / "data", "{train,val,test}/{Q,q}/0.jpg", {"a.csv": "Q,q\nlarge,small"})
    plan = Plan(data, None, Settings(), tasks=2, file=data / "a.csv", options={"spellings": "apart"})
    other = replace(plan, exact=True, options={"spellings": "apart", "test_split": "val"})
    assert [name for name, value in plan.describe().items() if other.describe()[name] != value] == ["test", "concepts"]
