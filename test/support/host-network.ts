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

/** Gives a host a second interface, eth1, on a network of its own with no default route. A virtual host's is a VLAN. */
export async function addInternalInterface(lab: Lab, host: Host): Promise<string> {
  const address = `10.98.0.${host.octet}`;
  if (host.options.virtual) {
    await host.exec(`ip link add link eth0 name eth1 up type vlan id 98 && ip address add ${address}/24 dev eth1`);
    return address;
  }
  await lab.exec(`ip link show br1 || ip link add br1 up type bridge
    ip address replace 10.98.0.1/24 dev br1
    ip link add w${host.octet} master br1 up type veth peer name eth1 netns ${lab.name}.${host.name}`);
  await host.exec(`ip link set eth1 address 02:98:00:00:00:${host.octet} up && ip address add ${address}/24 dev eth1`);
  return address;
}
