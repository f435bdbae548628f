# An nsys that exports reports. It knows the name of its own folder, so that is kept.
ARG BASE
FROM $BASE
ARG FOLDER
COPY nsys /opt/nsys/$FOLDER
RUN ln -s "/opt/nsys/$FOLDER/nsys" /usr/local/bin/nsys && nsys --version
