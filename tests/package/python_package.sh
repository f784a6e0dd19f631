#!/usr/bin/env bash
# Installs the committed tree into new virtual environments, in each way that the manual gives, and uses it.
#
#   tests/package/python_package.sh PYTHON      (one that has the "build" package)
set -euo pipefail
python=$1
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH EINFUSE_NVRTC
export EINFUSE_CACHE_DIR=$scratch/kernels PIP_QUIET=1 PATH=$scratch/environment/bin:$PATH
cp "$root/tests/package/consumer/main.py" "$scratch"
cd "$scratch"

"$python" -m venv environment
pip wheel --no-cache-dir --no-deps "git+file://$root@$(git -C "$root" rev-parse HEAD)"
pip install ./*.whl
python main.py
echo "A wheel from a git URL works."

# The source archive stands for a checkout, so a file that it lacks shows too.
git clone --quiet "$root" clone
"$python" -m build clone --sdist --outdir . >build.log 2>&1 || { cat build.log && exit 1; }
mkdir source
tar -xf ./*.tar.gz --strip-components=1 -C source
"$python" -m venv --clear environment
cd source
pip install ".[cuda]"
cd ..
rm -rf clone source
python main.py --cuda
echo "An installation from source works, with NVRTC from its extra."
