# shellcheck shell=bash
# Takes packages from any Debian release, whichever this machine runs, and leaves this machine's apt as it is.

# debian_mirror [LABEL]: where this machine's apt gets Debian, or with Debian-Security its security archive. Another
# distribution needs RDMX_DEBIAN_MIRROR. Fails if there is none.
debian_mirror() {
  local mirror=${RDMX_DEBIAN_MIRROR:-}
  if [[ -z $mirror ]]; then
    # shellcheck disable=SC2016 # It is apt's variable.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: ${1:-Debian}" 2>/dev/null | sed -n 1p)
    [[ -z $mirror ]] || { echo "${mirror%/}" && return; }
  fi
  if (($#)); then
    mirror=$(debian_mirror) && echo "$mirror-security"
  else
    [[ -n $mirror ]] && echo "${mirror%/}"
  fi
}
# shellcheck disable=SC2034
no_debian_mirror='apt lists no Debian mirror; on Debian run apt-get update, and elsewhere set RDMX_DEBIAN_MIRROR'

# use_debian ARCHITECTURE SUITE...: the apt commands of this shell then see only those suites. Their state goes in ./apt.
use_debian() {
  local suite mirror
  mkdir -p apt/{lists/partial,archives/partial,none}
  for suite in "${@:2}"; do
    if [[ $suite == *-security ]]; then mirror=$(debian_mirror Debian-Security); else mirror=$(debian_mirror); fi
    [[ -n $mirror ]] || { echo "$no_debian_mirror" >&2 && return 1; }
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
  done >apt/sources.list
  apt_options=(-o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Etc::SourceParts=$PWD/apt/none"
    -o "Dir::Etc::Preferences=$PWD/apt/none/none" -o "Dir::Etc::PreferencesParts=$PWD/apt/none" -o APT::Default-Release=
    -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" -o Dir::State::status=/dev/null
    -o Acquire::Languages=none -o Acquire::http::Timeout=20 -o Acquire::Retries=1)
  apt-get "${apt_options[@]}" -qq --error-on=any update >&2
}

# debian_needs PACKAGE REGEX: the packages that PACKAGE depends on directly and that match.
debian_needs() {
  apt-cache "${apt_options[@]}" depends --important "$1" | awk -v wanted="$2" '/Depends:/ && $2 ~ wanted {print $2}'
}

# debian_unpack FOLDER PACKAGE...
debian_unpack() {
  local package
  apt-get "${apt_options[@]}" -qq download "${@:2}" >&2 || return
  for package in ./*.deb; do
    dpkg -x "$package" "$1" && rm "$package" || return
  done
}
