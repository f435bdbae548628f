# shellcheck shell=bash
# One whole build, so that it needs one start of a container: brings the workspace up to date, builds in it,
# and answers with what there is to ship. Every edit pays for each program run here, hence the built-ins.
#
#   arguments  the workspace; the token that it should hold, or "" to start afresh; its next token; a size
#   input      that many bytes of NUL-terminated paths to remove, then a tar archive of what to add
#   output     a tar archive of the records and, after a success, the products. All talk goes to stderr
#   status     0; 10 if the build failed; 75, with no output, if it must start afresh
set -euo pipefail
shopt -s extglob nullglob
WORK=$1 expected=$2 token=$3 removals=$4
exec 3>&1 1>&2

synchronise() {
    cd "$WORK"
    exec 4>lock
    flock 4
    if [[ ! $expected ]]; then
        rm -rf -- !(lock)
    elif [[ ! -e token || $(<token) != "$expected" ]]; then
        exit 75
    elif [[ -s building && ! -e build/build.ninja ]]; then
        exit 75 # Only Ninja can tell an object that a kill cut short from a finished one.
    fi
    : >token >>commands >>configure.log >>prefix >>versions
    if ((removals)); then
        head -c "$removals" >removed
        xargs -0 rm -rf -- <removed
        sed -zn 's,^\(src/.*\)/[^/]*$,\1,p' removed | xargs -0r rmdir -p -- 2>/dev/null || true
    fi
    # New files get this machine's time, so that they are newer than whatever was built from the old ones.
    tar --extract --touch --no-same-owner --verbose --quoting-style=literal >received
    exec </dev/null
    echo "$token" >token
}

# Without this, a binary that came with the sources would look newer than them to Make.
age_binaries() {
    [[ ! -e binaries ]] || { xargs -0r touch -d @1 -- <binaries && rm binaries; }
}

set_up_once() {
    local tool
    for tool in ar as ld nm objcopy objdump ranlib readelf strip; do
        if [[ $CROSS && -e ${REAL_CC%/*}/$TRIPLET-$tool ]]; then
            ln -sf "${REAL_CC%/*}/$TRIPLET-$tool" "tools/bin/$tool"
        fi
    done
    [[ ! $CONTAINED ]] || keep_nvcc
    [[ ! $SYSROOT ]] || board_flags >>tools/settings.sh
    {
        echo "gcc $("$REAL_CXX" -dumpfullversion -dumpversion)"
        "$REAL_NVCC" --version 2>/dev/null | sed -n 's/.*, V\([0-9.]*\).*/nvcc \1/p' || true
    } >versions
    touch -r token born
}

# Projects spell out nvcc's path, so our stand-in must take its place. The real one moves to a toolkit of links.
keep_nvcc() {
    mkdir -p tools/cuda/bin
    ln -sf "$CUDA_HOME"/!(bin) tools/cuda
    ln -sf "$CUDA_HOME"/bin/!(nvcc) tools/cuda/bin
    cp "$CUDA_HOME/bin/nvcc" tools/cuda/bin
}

# The container is ours to change, and is made to look like the board that the project was written on.
disguise_container() {
    local name target=$CUDA_HOME/targets/$TARGET_DIR
    ln -sf "$WORK/tools/bin/nvcc" "$CUDA_HOME/bin/nvcc"
    for name in /usr/local/cuda "/usr/local/cuda-$CUDA" ${SYSROOT:+"$SYSROOT"/usr/local/cuda-[0-9]*}; do
        name=${name#"$SYSROOT"}
        [[ -e $name ]] || ln -sfn "$CUDA_HOME" "$name"
    done
    if [[ $CROSS ]]; then
        ln -sf "$WORK"/tools/bin/{cc,gcc,c++,g++} /usr/bin
        [[ $CUDA_HOME/include -ef $target/include || ! -L $CUDA_HOME/include ]] || {
            ln -sfn "$target/include" "$CUDA_HOME/include"
            ln -sfn "$target/lib" "$CUDA_HOME/lib64"
        }
    fi
    [[ ! $SYSROOT ]] || graft_board
}

export_tools() {
    local bin=$WORK/tools/bin
    export PATH=$bin:$CUDA_HOME/bin:$PATH CC=$bin/gcc CXX=$bin/g++ CUDAHOSTCXX=$bin/g++ NVCC=$bin/nvcc
    # Makefiles find the toolkit from where nvcc is.
    [[ ! $CONTAINED ]] || PATH=$CUDA_HOME/bin:$PATH NVCC=$CUDA_HOME/bin/nvcc
    export CUDACXX=$NVCC CUDA_HOME CUDA_PATH=$CUDA_HOME CUDAARCHS=$SM
    export CMAKE_TOOLCHAIN_FILE=$WORK/tools/toolchain.cmake CMAKE_BUILD_TYPE=${CMAKE_BUILD_TYPE-Release}
    export CROSSPROF_SM=$SM CROSSPROF_CROSS=$CROSS CROSSPROF_MACHINE=$MACHINE CROSSPROF_SYSROOT=$SYSROOT
    if [[ $CROSS ]]; then
        export PKG_CONFIG_LIBDIR
        printf -v PKG_CONFIG_LIBDIR '%s/pkgconfig:' /usr{/local,}/{"lib/$TRIPLET",lib,share}
    fi
}

# Programs and shared libraries under a folder, but not CMake's probes or the sources that it downloaded.
find_linked() {
    find "$1" \( -name CMakeFiles -o -name .git -o -path '*/_deps/*-src' \) -prune -o \
        \( -type l -o -type f \( -perm /111 -o -name '*.so' -o -name '*.so.*' \) \) "${@:2}"
}

configure() {
    # A target that is gone would leave its program behind. The others only need linking again.
    [[ ! -d build ]] || find_linked build -type f -exec sh -c "$REMOVE_ELF" sh {} +
    # Ninja is quicker, but these two rely on Make's loose rules.
    local generator=Ninja
    if ! type -P ninja >/dev/null ||
        grep -rqsE --include=CMakeLists.txt --include='*.cmake' 'ExternalProject_Add|\$\(MAKE\)' src; then
        generator="Unix Makefiles"
    fi
    CMAKE_GENERATOR=${CMAKE_GENERATOR-$generator} cmake -S "$WORK/src/$SOURCE" -B "$WORK/build" \
        "-DCMAKE_TOOLCHAIN_FILE=$CMAKE_TOOLCHAIN_FILE" "-DCMAKE_BUILD_TYPE=$CMAKE_BUILD_TYPE" \
        "${CMAKE_SETTINGS[@]}" 2>&1 | tee configure.log
    [[ ! -s commands ]] || forget_old_targets
    touch configured
}

forget_old_targets() {
    awk -F/ 'NR == FNR { live[$NF "/"]; next }
        !match($0, /[^\/]*\.dir\//) || substr($0, RSTART, RLENGTH) in live' \
        build/CMakeFiles/TargetDirectories.txt commands >commands.new
    mv commands.new commands
}

REMOVE_ELF='for file; do [ "$(head -c 4 "$file" | tail -c 3)" != ELF ] || rm "$file"; done'

build_with_cmake() {
    [[ -e configured ]] || configure
    cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" ${TARGET:+--target "$TARGET"}
    [[ ! -e stage ]] || rm -rf stage
    if grep -rqsE --include=cmake_install.cmake 'TYPE (EXECUTABLE|PROGRAM|SHARED_LIBRARY|MODULE)' build; then
        # With one target chosen, the rules may name others that were never built.
        DESTDIR=$WORK/stage cmake --install build || { [[ $TARGET ]] && rm -rf stage; }
        sed -n 's/^CMAKE_INSTALL_PREFIX:[A-Z]*=//p' build/CMakeCache.txt >prefix
    fi
}

# A rule that does not name its source would leave us with what the source's last version made.
build_with_command() {
    local known path
    known=$(wc -c <commands)
    (cd "src/$SOURCE" && "${COMMAND[@]}") 3>&- 4>&-
    [[ $expected ]] || return 0
    while IFS= read -r path; do
        grep -qF -- "${path##*/}"$'\037' <(tail -c "+$((known + 1))" commands) || { trap - EXIT && exit 75; }
    done <received
}

# Rules that install only a library, as a dependency's often do, are not the project's way to ship a program.
list_products() {
    if [[ -d stage && $(find stage -type f -perm /111 ! -name '*.so' ! -name '*.so.*' -print -quit) ]]; then
        find stage ! -type d -print0
    else
        [[ ! -d build ]] || find_linked build -print0
        find_linked src -newer born -print0
    fi
}

answer() {
    local status=$?
    cd "$WORK"
    : >building
    awk '{ line[NR] = $0; last[$0] = NR }
        END { for (n = 1; n <= NR; n++) if (last[line[n]] == n) print line[n] >FILENAME }' commands
    {
        printf '%s\0' commands configure.log prefix versions
        ((status)) || list_products
    } | tar --create --hard-dereference --null --no-recursion --files-from - >&3
    exit $((status ? 10 : 0))
}

synchronise
trap answer EXIT
age_binaries
. tools/settings.sh
. tools/board_files.sh
[[ ! $SYSROOT ]] || check_sysroot
[[ -e born ]] || set_up_once
[[ ! $CONTAINED ]] || disguise_container
export_tools
echo yes >building
if ((${#COMMAND[@]})); then
    build_with_command
else
    (build_with_cmake) 3>&- 4>&-
fi
