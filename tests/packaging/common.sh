# shellcheck shell=bash
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=tests/support/checks.sh
source "$here/../support/checks.sh"

export RDMX_BACKEND=embedded RDMX_FABRIC=packaging-$$

# transfers COMMAND...: it runs application/transfer.cpp.
transfers() {
  run transfer 0 "$@" "there and back"
  has_lines transfer.out "there and back"
}

# build_application CMAKE_OPTION...: from a copy, in application/.
build_application() {
  cp -r "$here/application" source
  cmake -S source -B application -G Ninja "$@"
  cmake --build application --parallel "$(nproc)"
}
