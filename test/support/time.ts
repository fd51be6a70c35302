import type { Host } from "../lab/index.ts";

const WITHOUT_CLOCK = `[Unit]
ConditionCapability=
ConditionVirtualization=
[Service]
AmbientCapabilities=
EnvironmentFile=/etc/default/lab-time
`;

/** Lets the time daemons start on a host that cannot set the clock. They then follow a server and adjust nothing. */
export async function allowTimeDaemons(host: Host): Promise<void> {
  await host.writeFile("/etc/default/lab-time", "DAEMON_OPTS=-x\n");
  for (const unit of ["chrony", "systemd-timesyncd"]) {
    await host.exec(["mkdir", "-p", `/etc/systemd/system/${unit}.service.d`]);
    await host.writeFile(`/etc/systemd/system/${unit}.service.d/lab.conf`, WITHOUT_CLOCK);
  }
}

/** Makes a host that is in no plan serve the machine's time. */
export async function serveTime(host: Host): Promise<void> {
  await allowTimeDaemons(host);
  await host.exec("apt-get update -qq && apt-get install -qy chrony");
  await host.writeFile("/etc/chrony/chrony.conf", "allow all\nlocal stratum 2\n");
  await host.exec("systemctl restart chrony");
}
