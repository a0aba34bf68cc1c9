"""The bundle's entry point. Native code cannot run from an archive, so it unpacks itself first."""

import os
import subprocess
import sys
import tempfile
import zipfile

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="tenure-gpu-check-") as folder,
        zipfile.ZipFile(sys.argv[0]) as bundle,
    ):
        bundle.extractall(folder)
        os.chmod(f"{folder}/gpu_check/pool-tests", 0o755)
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-P", "-m", "gpu_check", *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=os.environ | {"PYTHONPATH": path}).returncode)
