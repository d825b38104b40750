import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def files(folder):
    return {p.relative_to(folder) for p in folder.rglob("*.*") if "__pycache__" not in p.parts}


def test_a_build_holds_every_file_of_the_package(tmp_path):
    shutil.copytree(ROOT / "fashion_its", tmp_path / "fashion_its")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    for name in ("setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    command = [sys.executable, "setup.py", "--quiet", "build_py", "--build-lib=built"]
    subprocess.run(command, cwd=tmp_path, check=True)
    presets = {Path("configs/presets") / name for name in files(ROOT / "configs")}
    assert files(tmp_path / "built" / "fashion_its") == files(ROOT / "fashion_its") | presets
    shutil.rmtree(tmp_path / "configs")
    code = "import fashion_its.configs as c; print(c.__file__, c.load_config('npr').model.metric)"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path / "built", text=True
    )
    assert printed.split() == [str(tmp_path / "built/fashion_its/configs/__init__.py"), "npr"]
