import shutil

import pytest

from toolbridge.sandbox import component

pytestmark = pytest.mark.pure


def test_a_changed_guest_has_another_name(monkeypatch, tmp_path):
    before = component.file_name()
    guest = shutil.copytree(component.HERE / "guest", tmp_path / "guest")
    monkeypatch.setattr(component, "HERE", tmp_path)
    assert component.file_name() == before
    (guest / "tools.py").write_text("")
    assert component.file_name() != before
