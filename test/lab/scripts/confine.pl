#!/usr/bin/perl
# confine COMMAND...   Runs COMMAND unable to change the machine's clock, swap or kernel.
# setpriv could load the seccomp filter too, but it then sets no_new_privs, which breaks sudo.
use strict;

my ($LOAD, $JUMP_IF_EQUAL, $RETURN, $ALLOW, $EPERM) = (0x20, 0x15, 0x06, 0x7fff0000, 0x00050001);
my ($PRCTL, $PR_SET_SECCOMP, $SECCOMP_MODE_FILTER) = (157, 22, 2);

# Numbers on amd64. The swap calls need only CAP_SYS_ADMIN, which a host cannot do without.
my %denied = (swapon => 167, swapoff => 168, kexec_load => 246, kexec_file_load => 320);

my $filter = pack '(SCCL)*', $LOAD, 0, 0, 0,
  map({ ($JUMP_IF_EQUAL, 0, 1, $_, $RETURN, 0, 0, $EPERM) } values %denied),
  $RETURN, 0, 0, $ALLOW;
my $program = pack 'S x6 P', length($filter) / 8, $filter;
syscall($PRCTL, $PR_SET_SECCOMP, $SECCOMP_MODE_FILTER, $program) == 0 or die "seccomp: $!\n";

exec '/usr/bin/setpriv', '--bounding-set=-sys_time,-sys_module,-sys_rawio,-syslog,-wake_alarm,-mac_admin', @ARGV;
die "setpriv: $!\n";
