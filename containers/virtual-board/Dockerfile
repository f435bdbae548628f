# The virtual board: an identity, CUDA's runtime where NVIDIA puts it, and a user who may sudo.
ARG BASE
FROM $BASE
COPY root/ /
RUN set -eu; \
    useradd --create-home --shell /bin/bash --groups video jetson; \
    echo 'jetson ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/jetson; \
    echo 'PasswordAuthentication no' >/etc/ssh/sshd_config.d/virtual-board.conf; \
    cd /usr/local; ln -s cuda-* cuda; \
    cd cuda; ln -s targets/*/lib lib64; \
    ls -d /usr/local/cuda/targets/*/lib >/etc/ld.so.conf.d/000_cuda.conf; \
    ldconfig
