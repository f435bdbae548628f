# shellcheck shell=sh
# Runs on a board, and lists what a build could need from it. Each record ends in NUL:
#   f SIZE MTIME PATH        a file
#   l PATH, then TARGET      a link
#   d PATH                   a folder in which the loader looks for libraries

# A path by its real name, and the links that lead there. The other arguments are conditions for `find`.
list() {
    [ -e "$1" ] || return 0
    way=$1
    shift
    real=$(readlink -f -- "$way")
    while [ -n "$way" ]; do
        [ ! -L "$way" ] || find "$(readlink -f -- "${way%/*}/" | sed 's,/$,,')/${way##*/}" -prune -printf 'l %p\0%l\0'
        way=${way%/*}
    done
    find "$real" "$@" \( -type l -printf 'l %p\0%l\0' -o -type f -readable -printf 'f %s %Ts %p\0' \) 2>/dev/null || true
}

# Leaves out programs, data, plugins, libraries that are only ever opened at run time, and the static forms
# of NVIDIA's libraries, which run to gigabytes.
list_linkable() {
    list "$@" \
        \( -path '*/lib/python*' -o -path '*/lib/*/perl*' -o -name 'nsight*' -o -name nvvm -o -name 'cmake-[0-9]*' \
        -o -name doc -o -name dri -o -name gconv -o -name security -o -name compat -o -name node_modules \
        -o -name 'libnvinfer_builder_resource*' -o -name 'libcudnn_engines_*' \) ! -path '*/include/*' -prune -o \
        \( -type l ! -path '*/bin/*' -o -path '*/include/*' -o -name '*.so' -o -name '*.so.*' -o -name '*.o' \
        -o -name '*.a' -size -32M -o -regex '.*\.\(cmake\|pc\|mk\|h\|hh\|hpp\|hxx\|cuh\|inc\|inl\|c\|cc\|cpp\|cu\)' \)
}

list_system() {
    triplet=$1
    for folder in /usr/include /usr/local/include; do
        list "$folder" -path '/usr/include/*-linux-gnu*' ! -path "/usr/include/$triplet*" ! -path '/usr/include/*/*' -prune -o
    done
    for folder in /lib /usr/lib; do list_linkable "$folder" -maxdepth 1; done
    for folder in "/lib/$triplet" "/usr/lib/$triplet" "/usr/lib/gcc/$triplet" /usr/lib/cmake /usr/lib/pkgconfig \
        /usr/local/lib /usr/local/cuda* /usr/src/*_multimedia_api /usr/src/tensorrt /opt/nvidia; do
        list_linkable "$folder"
    done
    for folder in /usr/share /usr/local/share; do
        list "$folder" -maxdepth 4 \( -name 'cmake-[0-9]*' -o -name doc \) -prune -o \( -name '*.cmake' -o -name '*.pc' \)
    done
    list /etc/alternatives \( -lname '*/lib/*' -o -lname '*/include/*' -o -lname '/usr/local/*' -o -lname '/opt/*' \)

    cat /etc/ld.so.conf /etc/ld.so.conf.d/*.conf 2>/dev/null | grep ^/ | grep -v x86_64 | while read -r folder; do
        printf 'd %s\0' "$folder"
        list_linkable "$folder" -maxdepth 1
        # A library may be a link to anywhere, such as the folder that it was built in.
        find "$folder/" -maxdepth 1 -type l -name '*.so*' -exec readlink -ez {} + 2>/dev/null |
            xargs -0r sh -c 'find "$@" -prune -type f -readable -printf "f %s %Ts %p\0"' sh
    done
}
