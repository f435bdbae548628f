# A board's base tools. They are the engine's own kind, for speed; the libraries are the board's.
ARG BASE
FROM $BASE
ARG ARCHITECTURE
# The loader's cache belongs to the board's programs, so it takes the board's ldconfig. The native tools
# find their libraries without one.
RUN set -eu; \
    dpkg --add-architecture "$ARCHITECTURE"; \
    apt-install mount openssh-server procps sudo \
      "libc6:$ARCHITECTURE" "libstdc++6:$ARCHITECTURE" "zlib1g:$ARCHITECTURE"; \
    rm /etc/ssh/ssh_host_*; \
    [ "$ARCHITECTURE" != "$(dpkg --print-architecture)" ] || exit 0; \
    mkdir /tmp/unpack; cd /tmp/unpack; \
    apt-get update -q; apt-get download -q qemu-user-static libc-bin:arm64; \
    dpkg --fsys-tarfile qemu-user-static_*.deb | tar -xC / ./usr/bin/qemu-aarch64-static; \
    dpkg -x libc-bin_*.deb .; cp sbin/ldconfig /usr/sbin/ldconfig.real; \
    dpkg-divert --local --rename /sbin/ldconfig; \
    printf '#!/bin/sh\nexec qemu-aarch64-static /usr/sbin/ldconfig.real "$@"\n' >/sbin/ldconfig; \
    chmod +x /sbin/ldconfig; \
    rm -r /tmp/unpack /var/lib/apt/lists/*
