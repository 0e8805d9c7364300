"""An environment for each published peer, built on first use and kept in `.venv-peers`."""

import json
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).resolve().parents[2] / ".venv-peers"
UV = Path(sys.executable).with_name("uv")
REQUIREMENTS = {
    "hermes": ["hermes-agent==0.19.0", "hermes-mesh==0.1.24", "mesh-peer-registry==0.1.10"],
    "published": ["diploid-mesh==0.1.3", "diploid-agent==0.6.15", "mesh-peer-registry==0.1.10"],
}


def python(name):
    """The interpreter of that peer's environment."""
    folder = ROOT / name
    interpreter = folder / "bin" / "python"
    # Written last, so that an interrupted or outdated build is made again.
    stamp, recipe = folder / ".installed", json.dumps([sys.version, REQUIREMENTS[name]])
    ROOT.mkdir(exist_ok=True)
    with FileLock(ROOT / f"{name}.lock"):
        if not (interpreter.exists() and stamp.exists() and stamp.read_text() == recipe):
            _uv("venv", "--clear", "--python", sys.executable, folder)
            _uv("pip", "install", "--python", interpreter, *REQUIREMENTS[name])
            stamp.write_text(recipe)
    return str(interpreter)


def _uv(*arguments):
    command = [UV, "--cache-dir", ROOT / "cache", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
