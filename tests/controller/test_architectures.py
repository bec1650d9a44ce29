import json

import pytest

from ccbm.controller.network import new_network
from ccbm.core import limits
from ccbm.errors import CcbmError
from tests.support.oversized import nested, sparse, text

HUGE_INPUT = {"architecture": "test_resnet", "pretrained_cfg": {"input_size": [3, 10**6, 10**6]}}


@pytest.mark.parametrize(
    ("write", "limit"),
    [
        (text(lambda: nested(100_000)), limits.NESTING),
        (sparse(4 * limits.GB), limits.CONFIG_FILE),
        (text(lambda: json.dumps(HUGE_INPUT)), limits.IMAGE_SIDE),
    ],
)
def test_a_config_past_a_limit_is_refused(tmp_path, write, limit):
    write(tmp_path / "config.json")
    with pytest.raises(CcbmError, match=str(limit)):
        new_network("mine", tmp_path, pretrained=False, size=None, natural_size=10**4)
