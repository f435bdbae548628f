#!/bin/sh
# Holds a board for one experiment, and runs its jobs. This script owns the lock, the deadlines, the
# jobs' processes and the undo steps, so that all of them hold even if the client never comes back.
#
#   take       as root where needed: take the lock and the clocks, and leave `serve` running
#   serve      detached: act on the requests in a FIFO until told to release, or the lease runs out
#   launch N   detached, by `serve`: run job N
#   renew, submit N, release      what the client calls
#
# It lives in the hold's own folder, beside `settings` and conditions.sh. Time is always uptime:
# a board's date cannot be trusted.
set -u
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
hold=${0%/*}
cd "$hold" || exit
. ./settings # owner holder lease patience clocks jetson_clocks tegrastats
. ./conditions.sh

LOCK=/tmp/crossprof.lock
BUSY=75 GONE=76 RUNNING=77
GRACE=5 # seconds from SIGINT to SIGTERM, and from that to SIGKILL
OUTPUT_BYTES=262144

clock() {
    read -r uptime _ </proc/uptime
    now=${uptime%.*}
}

# The first setsid makes a group leader, so the second forks. `&` would leave SIGINT ignored.
detach() { setsid setsid sh "$hold/job.sh" "$@" </dev/null >>log 2>&1; }

# Opening a FIFO both ways never blocks, whether or not anybody listens.
tell() { echo "$2" 1<>"$1"; }

serving() { ! flock -n -s alive true; }

give_back() { [ "$(id -un)" = "$owner" ] || chown -hR "$owner:" "$@" 2>/dev/null; }

# The processes of the hold in folder $1: by session, and by environment for those that left it.
processes() {
    {
        grep -lzxF "CROSSPROF_JOB=${1##*/}" /proc/[0-9]*/environ | cut -d/ -f3
        [ -s "$1/leader" ] && ps -o stat=,pid= -s "$(cat "$1/leader")" | awk '!/^Z/ { print $2 }'
    } 2>/dev/null | sort -u
}

# Those of them that are the user's program, and not the profiler or our own shell.
programs() {
    for pid in $(processes "$hold"); do
        read -r name <"/proc/$pid/comm" || continue
        case $name in
        nsys* | ncu* | nvprof | nv-nsight* | Qdstrm* | TreeLauncher* | LaunchProxy*) ;;
        *) [ "$pid" = "$(cat leader)" ] || echo "$pid" ;;
        esac
    done 2>/dev/null
}

kill_all() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        victims=$(processes "$1")
        [ -n "$victims" ] || break
        kill -KILL $victims 2>/dev/null
        sleep 0.05
    done
    rm -f "$1/leader"
}

# Leave the board as the hold in folder $1 found it.
undo() {
    kill_all "$1"
    kill_all "$1.meter"
    if [ -s "$1/clocks" ] && ! restore_clocks "$1/clocks"; then
        echo "clocks-not-restored $1/clocks"
        return
    fi
    rm -rf "$1/held" "$1/clocks" "$1/jobs" ../../tmp
    : >"$1/over"
}

# Another user's file in /tmp may be opened only without O_CREAT, which `>` always asks for.
sign_lock() { printf %s "$1" | dd of="$LOCK" conv=nocreat oflag=nofollow 2>/dev/null; }

take() {
    [ -e "$LOCK" ] || (umask 0 && : >>"$LOCK")
    exec 9<"$LOCK" 7<alive
    flock -w "$patience" 9 || { cat "$LOCK"; exit $BUSY; }
    flock 7
    sign_lock "$holder"
    boot=$(cat /proc/sys/kernel/random/boot_id)
    for old in "${hold%/*}"/*; do
        [ "$(cat "$old/held" 2>/dev/null)" = "$boot" ] && undo "$old" 7<&- 9<&-
        [ -e "$old/over" ] && rm -rf "$old"
    done
    echo "$boot" >held
    if [ -n "$clocks" ] && ! problem=$(lock_clocks "$hold/clocks" 2>&1 </dev/null 7<&- 9<&-); then
        echo "clocks-not-locked $problem"
    fi
    exec 8<>requests
    detach serve
}

# Ticks once a second. It shares the lock, so it can still undo if the server is killed outright.
metronome() {
    while sleep 1 7<&- 9<&- && kill -0 $$ 2>/dev/null && grep -qv ') Z' "/proc/$$/stat"; do
        echo tick >&8
    done
    leave
}

leave() {
    undo "$hold" 7<&- 9<&-
    give_back "$hold" ../../home ../../deployed
    sign_lock ""
}

serve() {
    job='' phase=''
    metronome &
    metronome=$!
    trap 'kill $metronome; leave' EXIT
    trap exit HUP INT TERM
    clock
    expires=$((now + lease))
    while read -r request detail <&8; do
        clock
        case $request in
        renew) expires=$((now + lease)) ;;
        release) exit ;;
        start) [ -n "$job" ] || [ -e "jobs/$detail/status" ] || start "$detail" ;;
        began) begin ;;
        ended) phase=ended ended=$now code=$detail && kill_all "$hold" ;;
        drained) [ "$job" != "jobs/$detail" ] || finish ;;
        tick) [ "$now" -le "$expires" ] || exit; tick ;;
        esac 7<&- 9<&-
    done
}

start() {
    job=jobs/$1 phase=starting ending=exited
    . "./$job/settings" # as_root measured limit cue window report_limit cool_below cool_limit
    detach launch "$1"
}

begin() {
    phase=running last_seen=$now look_at=$((now + GRACE))
    signals='INT TERM KILL' stop_at=$((now + limit + 1)) # `now` is rounded down
}

tick() {
    case $phase in
    running)
        [ -z "$measured" ] || sample >>"$job/conditions"
        [ -z "$cue" ] || await_cue
        if [ "$now" -ge "$stop_at" ] && [ -n "$signals" ]; then
            stop_program
        elif [ -n "$signals" ] && [ "$now" -ge "$look_at" ]; then
            look_at=$((now + GRACE))
            [ -z "$(programs)" ] || last_seen=$now
        fi
        if [ $((now - last_seen)) -gt $((report_limit + GRACE)) ]; then
            ending=hung
            kill_all "$hold"
        fi
        ;;
    ended) [ $((now - ended)) -lt $GRACE ] || finish ;; # something out of reach holds the output open
    esac
}

# The window opens when the profiler makes a file of this pattern.
await_cue() {
    set -- ../../tmp/$cue
    [ ! -e "$1" ] || cue='' stop_at=$((now + window + 1))
}

# Only the program is stopped. The profiler then has `report_limit` seconds to write.
stop_program() {
    victims=$(programs)
    stop_at=$((now + GRACE))
    [ -n "$victims" ] || return
    set -- $signals
    kill "-$1" $victims 2>/dev/null
    shift
    ending=stopped signals=$* last_seen=$now
}

finish() {
    give_back "$job" ../../home ../../deployed ../../tmp
    status="$ending $code $(df -Pk . | awk 'NR == 2 { print $4 }')"
    echo "$status" >"$job/status.new" || { rm -rf "$job"/out/* ../../tmp/* && echo "$ending $code 0" >"$job/status.new"; }
    chmod 644 "$job/status.new"
    mv "$job/status.new" "$job/status"
    job='' phase=''
    tell replies finished
}

cool_down() {
    clock
    patient_until=$((now + cool_limit))
    while [ "$(hottest | grep . || echo 0)" -gt "$cool_below" ] && serving; do
        [ "$now" -lt "$patient_until" ] || { hottest >"$job/still-hot"; break; }
        : >"$job/cooling"
        sleep 1
        clock
    done
    rm -f "$job/cooling"
}

launch() {
    job=jobs/$1 meter=''
    . "./$job/settings"
    number=$1
    if [ -n "$measured" ]; then
        cool_down
        gpu_users >"$job/gpu-users"
        snapshot >>"$job/conditions"
        if [ -n "$tegrastats" ]; then
            CROSSPROF_JOB=${hold##*/}.meter timeout $((limit + window + report_limit + 60)) \
                stdbuf -oL "$tegrastats" --interval 200 >"$job/tegrastats" 2>/dev/null 8<&- &
            meter=$!
        fi
    fi
    # chroot is the one base tool that changes user without a process of its own in between.
    set --
    [ -n "$as_root" ] || [ "$(id -un)" = "$owner" ] || set -- chroot "--userspec=$owner" /
    serving && [ -e held ] && {
        echo began >&8
        clock
        since=$uptime
        sh -c 'echo $$ >leader; exec setsid "$@"' - \
            "$@" env -i "CROSSPROF_JOB=${hold##*/}" /bin/sh "$hold/$job/command" 8<&-
        code=$?
        clock
        echo "$since $uptime" >"$job/uptime"
        echo "ended $code" >&8
    } 2>&1 | tail -c $OUTPUT_BYTES >"$job/output" 8<&-
    [ -z "$meter" ] || kill "$meter"
    [ -z "$measured" ] || snapshot >>"$job/conditions"
    echo "drained $number" >&8
}

renew() {
    serving || exit $GONE
    tell requests renew
}

# Safe to repeat. Starts job $1 from the archive on standard input unless it has started, waits a
# little, and prints the job's folder as an archive if it has finished.
submit() {
    job=jobs/$1
    renew
    exec 6<>replies
    if [ ! -d "$job" ]; then
        rm -rf jobs ../../tmp && mkdir -p "$job.new/out" ../../tmp ../../home && tar -xmf - -C "$job.new" || exit
        mv "$job.new" "$job"
    fi
    tell requests "start $1"
    [ -e "$job/status" ] || timeout $GRACE sh -c 'until [ -e "$1" ]; do read -r _; done' - "$job/status" <&6
    if [ -e "$job/status" ]; then
        exec tar -I 'gzip -1' -cf - --exclude=./command -C "$job" .
    fi
    [ ! -e "$job/cooling" ] || echo cooling >&2
    exit $RUNNING
}

release() {
    tell requests release
    flock -s -w 40 alive true
    cat log
    [ ! -e over ] || rm -rf "$hold"
}

"$@"
