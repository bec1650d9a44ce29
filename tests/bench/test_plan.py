from ccbm import LanguageModel
from ccbm.bench.plan import Plan
from ccbm.core.files import digest
from ccbm.settings import Settings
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
