# The real Nsight Systems, where JetPack puts it. Its packages are unpacked, since they depend on the driver.
ARG BASE
FROM $BASE
ARG ARCHITECTURE
COPY install-nsys /tmp/
RUN sed -i 's/ main$/ main non-free/' $(find /etc/apt -name sources.list -o -name debian.sources) \
 && /tmp/install-nsys "$ARCHITECTURE" \
 && rm /tmp/install-nsys
