"""A stand-in for a Xavier on JetPack 5: Debian 11's arm64 nvcc 11.2 and GCC 9, in NVIDIA's layout."""

from support.projects import board_with

CUDA = "/usr/local/cuda-11.2"

# This makes a toolkit in $2 from Debian's packages for the architecture $1.
TOOLKIT = r"""
    toolkit() { mkdir -p $2/bin $2/nvvm/bin; dpkg -x nvidia-cuda-toolkit_*_$1.deb $1; \
        for tool in bin2c cudafe++ fatbinary nvlink ptxas; do cp $1/usr/bin/$tool $2/bin; done; \
        cd $1/usr/lib/nvidia-cuda-toolkit; \
        cp -r bin/nvcc bin/crt $2/bin; cp bin/cicc $2/nvvm/bin; cp -rL libdevice $2/nvvm; cd -; \
        printf '%s\n' 'TOP = $(_HERE_)/..' 'NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice' \
            'PATH += $(TOP)/nvvm/bin:$(_HERE_):' 'INCLUDES += "-I$(TOP)/include" $(_SPACE_)' \
            'LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64"' >$2/bin/nvcc.profile; }; \
""".strip()
DOWNLOAD = r"""
    cd $(mktemp -d); target=/usr/local/cuda-11.2/targets/aarch64-linux; mkdir -p $target/lib; \
    apt-get update -q; \
    apt-get download -q nvidia-cuda-toolkit:arm64 nvidia-cuda-toolkit:amd64 nvidia-cuda-dev:arm64 \
        libcudart11.0:arm64 g++-9:arm64 gcc-9:arm64 cpp-9:arm64 binutils-aarch64-linux-gnu:arm64; \
""".strip()
# The x86-64 toolkit in /native is the peer that the kernels' code is compared with.
DOCKERFILE = rf"""
ARG BASE
FROM $BASE
RUN set -eu; rm -r /usr/local/cuda* /etc/ld.so.conf.d/000_cuda.conf; \
    {DOWNLOAD}
    {TOOLKIT}
    toolkit arm64 {CUDA}; toolkit amd64 /native; \
    for deb in g++* gcc* cpp* binutils*; do dpkg --fsys-tarfile $deb | tar -xC / --skip-old-files; done; \
    dpkg -x libcudart*.deb cuda; \
    dpkg --fsys-tarfile nvidia-cuda-dev*.deb | \
        tar -xC cuda --wildcards '*/include/*' '*/libcudart*' '*/libcudadevrt*'; \
    mv cuda/usr/include $target; mv cuda/usr/lib/*/libcuda* $target/lib; \
    ln -s targets/aarch64-linux/include {CUDA}/include; ln -s targets/aarch64-linux/lib {CUDA}/lib64; \
    ln -s cuda-11.2 /usr/local/cuda; echo $target/lib >/etc/ld.so.conf.d/cuda.conf; ldconfig; \
    echo '# R35 (release), REVISION: 4.1, GCID: 0, BOARD: t186ref, EABI: aarch64' >/etc/nv_tegra_release; \
    printf 'TNSPEC 2888-400-0004-L.0-1-2-jetson-agx-xavier-devkit-\nTEGRA_CHIPID 0x19\n' \
        >/etc/nv_boot_control.conf; \
    rm -r $PWD /var/lib/apt/lists/*
"""
LIBRARIES = ["libstdc++-9-dev", "libbinutils", "libctf0", "libctf-nobfd0", "libisl23", "libmpc3", "libzstd1"]


def old_jetson():
    return board_with(*LIBRARIES, base="debian:11", dockerfile=DOCKERFILE)
