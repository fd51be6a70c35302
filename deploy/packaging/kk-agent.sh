configure() {
  if [ -e /etc/systemd/system/kk-agent.service ]; then
    echo "kk-agent: /etc/systemd/system/kk-agent.service hides the package's unit, so its agent stays in use." >&2
  elif [ "$first" = yes ]; then
    # Only the first time, so that an upgrade leaves a disabled unit so. It does not start until it is enrolled.
    systemctl --quiet enable kk-agent.service
    if booted; then systemctl --no-block start kk-agent.service; fi
  fi
}

# The ledger stays: it holds the files that kkctl replaced.
purged() {
  rm -f /etc/default/kk-agent
  [ -e /etc/systemd/system/kk-agent.service ] || rm -rf /var/lib/kkctl/identity
}
