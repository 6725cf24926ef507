# Installs the packages under /packages, in a sandbox where chown has no effect.
set -eu
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true LC_ALL=C.UTF-8 PYTHONDONTWRITEBYTECODE=1

run_dpkg() {
    dpkg --force-unsafe-io --force-confold --log=/dev/null \
        --path-exclude='/usr/share/doc/*' --path-include='/usr/share/doc/*/copyright' \
        --path-exclude='/usr/share/man/*/*' --path-exclude='/usr/share/info/*' --path-exclude='/usr/share/locale/*' "$@"
}

# No service may start.
printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d

if [ -d /packages/essential ]; then
    mkdir -p /var/lib/dpkg
    : > /var/lib/dpkg/status
    # These set up what the others' scripts take for granted.
    for name in base-passwd base-files dpkg libc6 perl-base mawk debconf; do
        if [ -f "/packages/essential/$name.deb" ]; then
            run_dpkg --force-depends --install "/packages/essential/$name.deb"
            rm "/packages/essential/$name.deb"
        fi
    done
    run_dpkg --force-depends --unpack /packages/essential/*.deb
    run_dpkg --configure --pending
    echo proofbox > /etc/hostname
    printf '127.0.0.1 localhost proofbox\n::1 localhost ip6-localhost ip6-loopback\n' > /etc/hosts
fi
if [ -d /packages/other ]; then
    run_dpkg --force-depends --unpack /packages/other/*.deb
    run_dpkg --configure --pending
fi
