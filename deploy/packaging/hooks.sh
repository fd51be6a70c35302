# What both packages do with their $units, in both formats. The package's own file defines `configure` and `purged`.
# In a chroot or an image build there is no systemd to tell.
booted() { [ -d /run/systemd/system ]; }

# installed FIRST: yes unless this is an upgrade.
installed() {
  first=$1
  configure
  booted || return 0
  systemctl daemon-reload
  # Not waiting: an agent finishes its step before it stops, and that step may be this upgrade.
  systemctl --no-block try-restart $units
}

removing() {
  for unit in $units; do
    # A unit of that name under /etc was installed without the package, and is not the package's to stop.
    [ ! -e "/etc/systemd/system/$unit" ] || continue
    systemctl --quiet disable "$unit" || true
    if booted; then systemctl stop "$unit"; fi
  done
}

removed() {
  if booted; then systemctl daemon-reload; fi
}
