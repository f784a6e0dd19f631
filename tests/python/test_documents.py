"""The examples, and the Python snippets of the documents, run as they are written."""

import pathlib
import re
import runpy
import sys

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
TORCH, MODELS = pytest.mark.torch, pytest.mark.models
PRETRAINED = ["bert_feed_forward.py", "bert_masked_words.py", "gpt2_training.py"]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/epilogue.md", "docs/python.md", pytest.param("docs/pytorch.md", marks=TORCH)]
)
def test_snippets(page: str, tmp_path: pathlib.Path) -> None:
    if page == "docs/pytorch.md":
        pytest.importorskip("transformers")
    snippets = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert snippets
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(snippets))
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize(
    "name", ["rotary.py", "quaternions.py", *(pytest.param(name, marks=[TORCH, MODELS]) for name in PRETRAINED)]
)
def test_example(name: str, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> None:
    if name in PRETRAINED:
        pytest.importorskip("transformers")
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert "agree" in capsys.readouterr().out
