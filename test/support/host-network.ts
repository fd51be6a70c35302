import { eventually, type Host, type Lab } from "../lab/index.ts";

/** Hands the host's interface to systemd-networkd, with the addresses that it has. */
export async function useNetworkd(host: Host): Promise<void> {
  const addresses = `Address=${host.address}/24\nAddress=${host.address6}/64\nGateway=10.99.0.1`;
  await host.writeFile(
    "/etc/systemd/network/eth0.network",
    `[Match]\nName=eth0\n[Network]\n${addresses}\nIPv6AcceptRA=no\n`,
  );
  await host.exec("systemctl enable --now systemd-networkd");
  await networkdSettled(host);
}

export async function networkdSettled(host: Host): Promise<void> {
  await eventually(() => host.exec("networkctl list eth0 | grep 'routable *configured'"));
}

/** Pulls the host's cable until it has given up its address, and plugs it in again. */
export async function loseCarrier(lab: Lab, host: Host): Promise<void> {
  const hasAddress = async () => (await host.output("ip -4 address show eth0")).includes(host.address);
  await lab.exec(["ip", "link", "set", `v${host.octet}`, "down"]);
  await eventually(async () => !(await hasAddress()));
  await lab.exec(["ip", "link", "set", `v${host.octet}`, "up"]);
  await eventually(hasAddress);
}
