#!/bin/sh
# Installs and starts one NATS server and one coordinator replica, from a folder that `kk-coordinator setup` wrote.
# Run it as root, from that folder's copy on the host that it is named after.
set -eu
PATH=/usr/lib/kk-coordinator/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
cd "$(dirname "$0")"

for program in nats-server kk-coordinator; do
  "$program" --version >/dev/null || { echo "Put a working $program in one of $PATH first." >&2; exit 1; }
done
keys=/etc/kk-coordinator/keys.json
if [ -e "$keys" ] && [ "$(cat "$keys")" != "$(cat kk-coordinator/keys.json)" ]; then
  echo "$keys holds other keys. Run setup with --from-backup to keep them, or move that file away." >&2
  exit 1
fi

for service in kk-nats kk-coordinator; do
  getent passwd "$service" >/dev/null || useradd --system --user-group --home-dir / --shell /bin/false "$service"
  install -d -m 750 -g "$service" "/etc/$service"
  install -m 640 -g "$service" "$service"/* "/etc/$service/"
  [ -e "/usr/lib/systemd/system/$service.service" ] || install -m 644 "$service.service" /etc/systemd/system/
done
case $(nats-server --version) in
*v2.9.*) sed -i '/"sync_interval"/d' /etc/kk-nats/nats.conf ;; # 2.9 refuses the key
esac
nats-server -t -c /etc/kk-nats/nats.conf

systemctl daemon-reload
systemctl --quiet enable kk-nats.service kk-coordinator.service
systemctl restart kk-nats.service kk-coordinator.service
