"""The `fusewright` command: the C++ program, run with the libraries that the package can find."""

import os
import sys
from pathlib import Path

from fusewright import _core, _nvrtc


def main() -> None:
    package = Path(_core.__file__).parent
    folders = [package / "lib", os.environ.get("LD_LIBRARY_PATH"), *_nvrtc.wheel_folders()]
    search_path = os.pathsep.join(str(folder) for folder in folders if folder)
    environment = {**os.environ, "LD_LIBRARY_PATH": search_path}
    os.execve(package / "bin" / "fusewright", ["fusewright", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
