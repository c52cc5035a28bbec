#!/usr/bin/env bash
# Runs the kernels' tests on aarch64 under QEMU: test_on_arm.sh PYTHON FOLDER [pytest's arguments].
# Debian's Python and the wheels are unpacked into FOLDER, and nothing is installed on the system.
set -euo pipefail
host_python=$1 root=$(realpath -m "$2")
shift 2
command -v qemu-aarch64 >/dev/null || { echo "error: install Debian's qemu-user first." >&2; exit 1; }

if [ ! -e "$root/ready" ]; then
  mkdir -p "$root"/apt/{lists,archives}/partial
  touch "$root/apt/status"
  echo "deb http://deb.debian.org/debian forky main" >"$root/apt/sources.list"  # the first with Python 3.14
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$root/apt"
    -o "Dir::State::status=$root/apt/status" -o "Dir::Cache=$root/apt"
    -o "Dir::Etc::sourcelist=$root/apt/sources.list" -o Dir::Etc::sourceparts=-)
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6 libgomp1
  for package in "$root"/apt/archives/*.deb; do dpkg -x "$package" "$root"; done
  ln -sfn usr/lib "$root/lib"
  version=$(basename "$(readlink "$root/usr/bin/python3")")
  install=("$host_python" -m pip install --quiet --target "$root/wheels" --python-version "${version#python}"
    --only-binary :all: --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64)
  # torch 2.10 is the last whose aarch64 wheel needs no CUDA. pip would choose its dependencies for this host.
  "${install[@]}" --no-deps "torch==2.10.*"
  "${install[@]}" "numba==$("$host_python" -c 'import numba; print(numba.__version__)')" filelock fsspec jinja2 \
    networkx sympy typing-extensions scikit-learn pandas pyarrow h5py safetensors python-calamine psutil tqdm pytest
  touch "$root/ready"
fi

[ $# -gt 0 ] || set -- tests/ops/test_kernels.py tests/test_walk.py
OMP_NUM_THREADS=1 PYTHONPATH="$root/wheels" NUMBA_CACHE_DIR="$root/kernels" \
  qemu-aarch64 -cpu neoverse-n1 -L "$root" "$root/usr/bin/python3" -m pytest -o addopts= -m "not slow" "$@"
