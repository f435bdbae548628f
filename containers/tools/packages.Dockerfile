# The user's extra packages, on top of a toolchain image. NAME:arm64 installs a library for the board.
ARG BASE
FROM $BASE
ARG PACKAGES
ARG ARCHITECTURES
RUN for architecture in $ARCHITECTURES; do dpkg --add-architecture "$architecture"; done \
 && apt-install $PACKAGES
