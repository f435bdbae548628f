# Debian's GCC for the board's machine, as /usr/bin/$TRIPLET-g++ whether it is native or not.
ARG BASE
FROM $BASE
ARG GCC
ARG TRIPLET
RUN set -eu; \
    cross=; [ "$TRIPLET" = "$(uname -m)-linux-gnu" ] || cross=-$(echo "$TRIPLET" | tr _ -); \
    apt-get update -q; \
    version=; [ -z "$(apt-cache search --names-only "^g\+\+-$GCC$cross\$")" ] || version=-$GCC; \
    apt-install "g++$version$cross"; \
    cd /usr/bin; \
    for tool in cpp gcc g++ gcc-ar gcc-nm gcc-ranlib; do \
      [ -e "$TRIPLET-$tool" ] || ln -s "$TRIPLET-$tool$version" "$TRIPLET-$tool"; \
      [ -n "$cross" ] || ln -sf "$TRIPLET-$tool" "$tool"; \
    done; \
    [ -n "$cross" ] || { ln -sf gcc cc; ln -sf g++ c++; }
