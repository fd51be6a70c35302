import type { Host } from "../host/host.ts";

const RESOLV_CONF = "/etc/resolv.conf";

/** Where systemd-resolved, NetworkManager and dnsmasq keep the servers behind their stubs. */
const UPSTREAM_FILES = [
  "/run/systemd/resolve/resolv.conf",
  "/run/NetworkManager/no-stub-resolv.conf",
  "/run/dnsmasq/resolv.conf",
];

const CLOUD_TEMPLATES = "/etc/cloud/templates";

function namesLoopback(resolvConf: string): boolean {
  return /^\s*nameserver\s+(127\.|::1\s*$)/m.test(resolvConf);
}

/** In a pod, a loopback server is the pod itself, and CoreDNS would forward to itself. */
export async function resolverFile(host: Host): Promise<string> {
  if (!namesLoopback((await host.readText(RESOLV_CONF)) ?? "")) return RESOLV_CONF;
  for (const path of UPSTREAM_FILES) {
    const text = await host.readText(path);
    if (text !== undefined && !namesLoopback(text)) return path;
  }
  return RESOLV_CONF;
}

/** User data can switch `manage_etc_hosts` on, so the configuration does not tell; the header of the result does. */
export async function hostsTemplates(host: Host): Promise<string[]> {
  const names = (await host.list(CLOUD_TEMPLATES)).filter((name) => /^hosts\..+\.tmpl$/.test(name));
  if (names.length === 0) return [];
  const hosts = (await host.readText("/etc/hosts")) ?? "";
  if (!hosts.includes("manage_etc_hosts") && !(await configuredToManageHosts(host))) return [];
  const named = names.filter((name) => hosts.includes(`${CLOUD_TEMPLATES}/${name}`));
  return (named.length > 0 ? named : names).sort().map((name) => `${CLOUD_TEMPLATES}/${name}`);
}

async function configuredToManageHosts(host: Host): Promise<boolean> {
  const dropIns = (await host.list("/etc/cloud/cloud.cfg.d")).map((name) => `/etc/cloud/cloud.cfg.d/${name}`);
  const paths = ["/etc/cloud/cloud.cfg", ...dropIns.filter((path) => path.endsWith(".cfg"))];
  const texts = await Promise.all(paths.map((path) => host.readText(path)));
  return texts.some((text) => /^manage_etc_hosts:\s*["']?(true|yes|template)\b/im.test(text ?? ""));
}
