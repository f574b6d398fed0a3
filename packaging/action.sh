#!/usr/bin/env bash
# The first step of the GitHub Action. It installs this machine's archive from $RELEASES, and names the store.
set -euo pipefail

if [ "$(uname -s)" != Linux ]; then
    echo "::error::sandtest needs a Linux runner, since GitHub's others cannot start Linux containers"
    exit 1
fi
version=${VERSION:-$(sed -n 's/^version = "\(.*\)"$/\1/p' "$(dirname "$0")/../Cargo.toml")}
archive=sandtest-$version-$(uname -m)-linux.tar.gz
cd "$(mktemp -d "$RUNNER_TEMP/sandtest.XXXXXX")"
for file in "$archive" "$archive.sha256"; do
    if ! curl --fail --silent --show-error --location --retry 3 --remote-name "$RELEASES/v$version/$file"; then
        echo "::error::cannot download $RELEASES/v$version/$file; set \`version\` to a release"
        exit 1
    fi
done
sha256sum --check "$archive.sha256"
tar --extract --file "$archive" --strip-components 1
rm "$archive"
echo "$PWD/bin" >>"$GITHUB_PATH"

# Ubuntu 24.04 keeps user namespaces from programs that have no AppArmor profile.
restriction=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
if [ -e $restriction ] && [ "$(cat $restriction)" = 1 ]; then
    sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
fi

store=${SANDTEST_HOME:+$SANDTEST_HOME/cache}
printf '%s\n' "version=$version" "store=${store:-${XDG_CACHE_HOME:-$HOME/.cache}/sandtest}" >>"$GITHUB_OUTPUT"
