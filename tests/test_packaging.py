import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def files(folder):
    return {p.relative_to(folder) for p in folder.rglob("*.*") if "__pycache__" not in p.parts}


def test_a_build_holds_every_file_of_the_package(tmp_path):
    shutil.copytree(ROOT / "fashion_its", tmp_path / "fashion_its")
    for name in ("setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    command = [sys.executable, "setup.py", "--quiet", "build_py", "--build-lib=built"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert files(tmp_path / "built" / "fashion_its") == files(ROOT / "fashion_its")
