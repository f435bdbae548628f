#!/bin/sh
# Prints where an image keeps nvcc, and its C and C++ compilers for the machine $1: a line each, empty if none.
first() {
    for name; do command -v "$name" && return; done
    echo
}
compiler() {
    if [ "$(uname -m)" = "$1" ]; then native=$2; else native=; fi
    first "${CROSS_COMPILE:-$1-linux-gnu-}$2" "$1-linux-gnu-$2" "$native"
}
nvcc=$(first /usr/local/cuda/bin/nvcc nvcc)
# A link to nvcc, as in /usr/bin, does not say where the toolkit is.
if [ -L "$nvcc" ]; then readlink -f "$nvcc"; else echo "$nvcc"; fi
compiler "$1" gcc
compiler "$1" g++
