#!/usr/bin/env bash
# Installs the committed tree into new virtual environments, from a git URL and from a wheel, and uses each.
#
#   tests/package/python_package.sh PYTHON      (one that has the "build" package)
set -euo pipefail
python=$1
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH
cp "$root/tests/package/consumer/main.py" "$scratch"
cd "$scratch"

install_and_use() {
  "$python" -m venv --clear environment
  environment/bin/pip install --quiet --no-cache-dir "$1"
  environment/bin/python main.py
  echo "pip install $1 works."
}

install_and_use "git+file://$root@$(git -C "$root" rev-parse HEAD)"

# The wheel is built from a source archive, so a file that the archive lacks shows too.
git clone --quiet "$root" source
"$python" -m build source --outdir dist >build.log 2>&1 || { cat build.log && exit 1; }
rm -rf source
install_and_use dist/*.whl
