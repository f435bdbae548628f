# shellcheck shell=sh
# Runs the command "$@", and writes what it used to the file $0: nanoseconds of wall time, microseconds of
# CPU time, and KiB of peak resident memory. It outlasts the signals that ask the program to stop.
#
# No shell can read a monotonic clock or a child's memory, and boards lack GNU time. But every Ubuntu has
# perl-base, which can make the two system calls.
[ ! -x /usr/bin/perl ] || PERL_BADLANG=0 exec /usr/bin/perl -e '
    delete $ENV{PERL_BADLANG};
    my ($file, @command) = @ARGV;
    open(my $perl, "<", $^X) or die "$^X: $!\n";
    read($perl, my $header, 20);
    my %calls_by_elf_machine = (62 => [228, 61], 183 => [113, 260]);  # x86-64 and AArch64
    my ($clock_gettime, $wait4) = @{$calls_by_elf_machine{unpack("x18 v", $header)} or die "unknown CPU\n"};
    my ($start, $end, $status, $usage) = map { "\0" x $_ } 16, 16, 4, 144;
    my $monotonic = 1;

    syscall($clock_gettime, $monotonic, $start);
    my $child = fork() // die "fork: $!\n";
    if (!$child) {
        exec { $command[0] } @command;
        print STDERR "$command[0]: $!\n";
        exit 127;
    }
    $SIG{INT} = $SIG{TERM} = "IGNORE";
    syscall($wait4, $child, $status, 0, $usage) == $child or die "wait4: $!\n";
    syscall($clock_gettime, $monotonic, $end);

    my ($start_s, $start_ns, $end_s, $end_ns) = unpack("q4", $start . $end);
    my ($user_s, $user_us, $system_s, $system_us, $peak) = unpack("q5", $usage);
    open(my $out, ">", $file) or die "$file: $!\n";
    printf $out "%d %d %d\n", ($end_s - $start_s) * 1e9 + $end_ns - $start_ns,
        ($user_s + $system_s) * 1e6 + $user_us + $system_us, $peak;
    my $code = unpack("i", $status);
    exit($code & 127 ? 128 + ($code & 127) : $code >> 8);
' "$0" "$@"

# A slim container may have no Perl. It gets the wall time alone, and 0 stands for unknown.
trap : INT TERM
start=$(date +%s%N)
"$@"
status=$?
echo "$(($(date +%s%N) - start)) 0 0" >"$0"
exit $status
