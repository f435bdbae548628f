# NVIDIA's compiler, headers and runtime, laid out as NVIDIA's own installers do.
ARG BASE
FROM $BASE
ARG CUDA
ARG TARGET_DIR
ARG TRIPLET
COPY cuda/ /usr/local/cuda-$CUDA/
# Arm's CUDA 12 runtime comes as a shared library only, while CMake and nvcc ask for the static one. A linker
# script in its place makes the program use the board's libcudart.so.12. The device runtime's stand-in holds an
# empty object, because nvlink warns of an archive with none.
# Only CUDA 13 has include/cccl, and CMake's CUDA:: targets fail on a folder that nvcc names but lacks.
RUN set -eu; \
    cd /usr/local; ln -s "cuda-$CUDA" cuda; ln -s "cuda-$CUDA" "cuda-${CUDA%.*}"; \
    cd cuda; ln -s "targets/$TARGET_DIR/include" include; ln -s "targets/$TARGET_DIR/lib" lib64; \
    find include/ -name '*.py' -delete; \
    [ -d include/cccl ] || sed -i /cccl/d bin/nvcc.profile; \
    cd lib64; mkdir -p stubs; \
    for library in *.so.*; do [ -e "${library%%.so.*}.so" ] || ln -s "$library" "${library%%.so.*}.so"; done; \
    [ -e libcudart_static.a ] || printf '/* %s */\nINPUT(libcudart.so)\n' \
      'The shared runtime stands in. nvlink crashes on a file as short as the next line alone.' >libcudart_static.a; \
    [ -e libcudadevrt.a ] || { "$TRIPLET-as" -o empty.o </dev/null; ar rc libcudadevrt.a empty.o; rm empty.o; }
ENV PATH=/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
