import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_both_packages_with_their_data_and_nothing_else(tmp_path):
    # By way of the source archive, so that is checked too.
    build = [sys.executable, "-m", "uv", "build", "--quiet", "--out-dir", tmp_path, ROOT]
    subprocess.run(build, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with ZipFile(wheel) as archive:
        names = set(archive.namelist())
    metadata = {name for name in names if ".dist-info/" in name}

    assert names - metadata == {
        file.relative_to(package.parent).as_posix()
        for package in (ROOT / "memrouter", ROOT / "consumer/memrouter_consumer")
        for file in package.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert any(name.endswith("/licenses/LICENSE") for name in metadata)
