# NVIDIA's own CUDA packages, from its signed apt repositories, on the board's Ubuntu release.
ARG BASE
FROM $BASE
ARG CUDA
ARG KEY
ARG PACKAGES
ARG TARGET_DIR
COPY nvidia.list /tmp/
COPY nvtx/ /tmp/nvtx/
RUN set -eu; \
    apt-install curl; \
    curl --fail --silent --show-error --location --output /usr/share/keyrings/nvidia.asc "$KEY"; \
    mv /tmp/nvidia.list /etc/apt/sources.list.d/; \
    apt-install $PACKAGES; \
    ln -sfn "cuda-$CUDA" /usr/local/cuda; \
    headers=/usr/local/cuda/targets/$TARGET_DIR/include; \
    [ -e "$headers/nvtx3" ] || mv /tmp/nvtx/nvtx3 "$headers/"; \
    rm -r /tmp/nvtx
ENV PATH=/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
