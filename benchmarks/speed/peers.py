"""Install each peer from PyPI into a virtual environment of its own, under .venv-peers."""

import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

_JAX = f"jax=={version('jax')}"
# On Linux, PyPI's torch is a CUDA build of several GB.
_TORCH_AND_ATARI = ["torch==2.16.0", f"ale-py=={version('ale-py')}", "opencv-python-headless"]
_PACKAGES = {
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9", "six", _JAX],
    "sb3": ["stable-baselines3==2.9.2", *_TORCH_AND_ATARI],
    "sbx": ["sbx-rl==0.28.*", *_TORCH_AND_ATARI, _JAX],
    "rliable": ["rliable==1.2.0", "pandas<3"],
}


def python_of(peer: str) -> Path:
    if peer == "by hand":
        return Path(sys.executable)
    folder = Path(__file__).parents[2] / ".venv-peers" / peer
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *_PACKAGES[peer]], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"
