# qemu, which runs the board's programs during a build, and a C compiler for the library that starts it.
# The compiler comes without this machine's headers, which a build could mistake for the board's.
ARG BASE
FROM $BASE
RUN apt-install gcc qemu-user-static \
 && cp -L /usr/bin/qemu-aarch64-static /usr/local/bin/ \
 && apt-get purge -qy --auto-remove qemu-user-static
