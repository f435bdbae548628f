# The build tools, which both toolchain recipes start from.
ARG BASE
FROM $BASE
RUN apt-install binutils ca-certificates git make ninja-build pkg-config
COPY cmake/ /usr/local/
