import stat

import pytest

from app.atomic_files import replace_atomically


@pytest.mark.parametrize("mode", [0o400, 0o600])
def test_replace_sets_content_and_mode(tmp_path, mode):
    target = tmp_path / "file"
    target.write_text("old")
    with replace_atomically(target, mode=mode, fsync=True) as temporary_path:
        temporary_path.write_text("new")
        assert stat.S_IMODE(temporary_path.parent.stat().st_mode) == 0o700
        assert target.read_text() == "old"
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", mode)
    assert list(tmp_path.iterdir()) == [target]


def test_error_leaves_target_unchanged(tmp_path):
    target = tmp_path / "file"
    target.write_text("old")
    with pytest.raises(RuntimeError), replace_atomically(target) as temporary_path:
        temporary_path.write_text("new")
        raise RuntimeError
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]
