# shellcheck shell=sh
# The start of each script that takes packages from apt's sources. It installs nothing and needs no root.
set -eu
umask 022
here=$PWD

# An apt of our own in ./apt, which runs none of the machine's hooks. It believes that nothing is installed.
mkdir -p apt/lists/partial apt/archives/partial
: > apt/status
cat > apt/apt.conf <<CONF
Dir::State "$here/apt";
Dir::State::status "$here/apt/status";
Dir::Cache "$here/apt";
APT::Sandbox::User "root";
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear DPkg;
CONF
apt() { apt-get -qq -c "$here/apt/apt.conf" "$@"; }
