# shellcheck shell=bash
# Sourced by the scripts that build. It moves to the project's root.
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." || exit

# Saves ccache a run of the preprocessor for each source that it has not seen.
export CCACHE_DEPEND=1

# configure FOLDER [CMAKE_OPTION...]
configure() {
  local options=()
  # A folder that exists keeps its generator.
  [[ -f $1/CMakeCache.txt ]] || options+=(-G Ninja)
  ! command -v ccache >/dev/null || options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
  cmake -S . -B "$1" --log-level=WARNING "${options[@]}" "${@:2}" >/dev/null
}

# build FOLDER [TARGET...]
build() {
  local targets=("${@:2}")
  cmake --build "$1" --parallel "$(nproc)" --target "${targets[@]:-all}"
}

# run_tests FOLDER [CTEST_OPTION...]
run_tests() {
  local results=$PWD/$1/results.xml status=0
  rm -f "$results"
  ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel "$(nproc)" --output-junit "$results" \
    --test-output-size-passed 10000000 --test-output-size-failed 10000000 "${@:2}" || status=$?
  [[ ! -e $results ]] || scripts/lib/summary.py "$results"
  return "$status"
}
