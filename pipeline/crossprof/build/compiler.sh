# shellcheck shell=bash
# Stands in for gcc, g++ and nvcc. Whatever the build system, each compilation then gets the target, the
# board's files and the variant's settings, and leaves a record of what it was really given.
# Each name in tools/bin is a script that sets `role`, reads the settings, and then reads this file.

shopt -s extglob

# What the project itself compiles, as opposed to CMake's probes and nvcc's own calls of the host compiler.
own=true
case $PWD in */CMakeFiles/CMakeScratch/* | */CMakeFiles/CMakeTmp* | */CMakeFiles/*/CompilerId*) own=false ;; esac
[[ -z ${CROSSPROF_INSIDE_NVCC-} ]] || own=false

compiles= cplusplus= only_lists=
for word; do
    case $word in
    *.c) compiles=1 ;;
    *.cu | *.cpp | *.cc | *.cxx | *.c++ | *.C) compiles=1 cplusplus=1 ;;
    c++ | c++-header) cplusplus=1 ;;
    -M | -MM | -E | --dryrun | -dryrun) only_lists=1 ;;
    esac
done

# "native" would describe this machine, so it never reaches a compiler. It stays in the record.
native=()

record() {
    $own && [[ $compiles && ! $only_lists ]] || return 0
    printf -v line '%s\037' "$role" "$PWD" "$@" "${native[@]}"
    echo "${line//$'\n'/ }" >>"$WORK/commands"
}

run_gcc() {
    local words=() extra=() word path previous real=$REAL_CC
    [[ $role == cxx ]] && real=$REAL_CXX cplusplus=1
    $own && extra=("${HOST_FLAGS[@]}")
    for word; do
        if [[ $word == -m@(arch|cpu|tune)=native ]]; then
            native+=("$word")
            continue
        fi
        # --sysroot does not move a path that the project spells out. One that is for run time must stay.
        path=${word#-@(I|L|isystem)}
        if [[ $SYSROOT && $path == /@(usr|lib|opt)/* && $path != /usr/local/cuda* && -e $SYSROOT$path &&
            ! $path -ef $SYSROOT$path && $previous != ?(-Wl,)?(-)-rpath ]]; then
            word=${word%"$path"}$SYSROOT$path
        fi
        [[ $word == -Xlinker ]] || previous=$word
        words+=("$word")
    done
    record "${words[@]}" "${extra[@]}"
    [[ $cplusplus ]] && extra+=("${BOARD_CXX_FLAGS[@]}")
    # Given linker options, gcc would try to link even when it is only asked about itself.
    [[ $# == 1 && $1 == -* ]] && exec "$real" "$1"
    exec "$real" "${words[@]}" "${extra[@]}" "${BOARD_FLAGS[@]}" \
        -Xlinker -rpath-link -Xlinker "$CUDA_HOME/targets/$TARGET_DIR/lib"
}

run_nvcc() {
    local words=() extra=() word
    local architecture=("-arch=sm_$SM") lines=(-lineinfo) target=(${CROSS:+-target-dir "$TARGET_DIR"})
    $own && extra=("${NVCC_FLAGS[@]}")
    while (($#)); do
        word=$1
        shift
        case $word in
        -ccbin | --compiler-bindir) shift && continue ;;
        -ccbin=* | --compiler-bindir=*) continue ;;
        -O[0-9]) [[ " ${extra[*]}" == *" -O"[0-9]* ]] && continue ;; # nvcc objects to being told twice
        native | -arch=native | --gpu-architecture=native) native+=(-arch=native) word=${word%native}sm_$SM ;;
        -X@(compiler|ptxas|linker|nvlink) | --@(compiler|ptxas|linker)-options)
            words+=("$word")
            word=$1
            shift
            ;;
        esac
        words+=("$word")
    done
    for word in "${words[@]}" "${extra[@]}"; do
        case $word in
        -arch | -arch=* | --gpu-architecture* | -gencode* | --generate-code*) architecture=() ;;
        -G | --device-debug | -lineinfo | --generate-line-info) lines=() ;;
        -target-dir* | --target-directory*) target=() ;;
        esac
    done
    words=("${architecture[@]}" "${lines[@]}" "${words[@]}" "${extra[@]}")
    record "${words[@]}"
    export CROSSPROF_INSIDE_NVCC=1
    exec "$REAL_NVCC" -ccbin "$WORK/tools/bin/g++" "${target[@]}" "${words[@]}"
}

if [[ $role == nvcc ]]; then run_nvcc "$@"; else run_gcc "$@"; fi
