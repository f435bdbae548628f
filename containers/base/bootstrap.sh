#!/bin/sh
# Installs the packages whose files are already unpacked here, and writes the finished root file system
# to standard output. $1 is the line for apt's sources.
set -eu
exec 3>&1 1>&2
export DEBIAN_FRONTEND=noninteractive

: >/var/lib/dpkg/status
ln -s mawk /usr/bin/awk
cd /packages
# Essential packages use each other without saying so, and these come before the rest.
for name in base-passwd base-files dpkg libc6 perl-base mawk debconf; do
    dpkg --force-unsafe-io --force-depends --install "$name"_*.deb
done
dpkg --force-unsafe-io --force-depends --skip-same-version --unpack ./*.deb
dpkg --force-unsafe-io --force-depends --configure --pending

printf '%s\n' "$1" >/etc/apt/sources.list
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
rm -r /packages /usr/share/doc/* /usr/share/info/* /usr/share/locale/*
tar --create --directory / --one-file-system --exclude ./etc/resolv.conf --exclude ./etc/hosts . >&3
