# install-coordinator.sh, from `kk-coordinator setup`, makes the users and first starts the units.
configure() {
  if [ "$first" = yes ] && [ -e /etc/kk-coordinator/coordinator.yaml ]; then
    systemctl --quiet enable $units
    if booted; then systemctl --no-block start $units; fi
  fi
}

# The keys and the store stay: without them every node would have to be enrolled again.
purged() {
  rm -rf /var/cache/kk-coordinator
}
