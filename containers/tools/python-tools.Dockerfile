# Build tools that are written in Python. Their interpreter moves to a folder of its own, because
# /usr/bin/python3 must be the board's.
ARG BASE
FROM $BASE
ARG PACKAGES
RUN set -eu; \
    apt-install python3 $PACKAGES; \
    mkdir -p /opt/python-tools/bin /opt/python-tools/lib; \
    cp -L /usr/bin/python3 /opt/python-tools/bin/; \
    cp -a /usr/lib/python3* /opt/python-tools/lib/; \
    apt-get purge -qy 'libpython3.*-minimal'; \
    rm -rf /usr/lib/python3*
COPY packages/ /opt/python-tools/lib/python3/dist-packages/
COPY bin/ /usr/local/bin/
RUN /opt/python-tools/bin/python3 -m compileall -qq /opt/python-tools/lib/python3/dist-packages || true
