import type { HostsEntry } from "./hosts-toml.ts";
import { DEFAULT_FOLDER } from "./names.ts";
import { criPath } from "./settings.ts";
import { stringAt, stringsAt, type Table, tableAt, valueAt } from "./tables.ts";

const HUB = { name: "docker.io", authority: "registry-1.docker.io" };

/** What `mirrors` and `configs.*.tls` in a config.toml mean, as the hosts of each folder under certs.d. */
export function inlineRoutes(config: Table): Map<string, HostsEntry[]> {
  const mirrors = tableAt(config, criPath(config, "registry", "mirrors"));
  const configs = tableAt(config, criPath(config, "registry", "configs"));

  const entryOf = (endpoint: string, mirror: boolean): HostsEntry[] => {
    const scheme = /^(localhost|127\.0\.0\.1|\[::1\])(:|\/|$)/.test(endpoint) ? "http" : "https";
    const [, origin, authority = "", path = ""] =
      /^(https?:\/\/([^/]+))(.*?)\/*$/.exec(endpoint.includes("://") ? endpoint : `${scheme}://${endpoint}`) ?? [];
    if (!origin) return [];
    const tls = origin.startsWith("https:") ? tableAt(configs, [authority, "tls"]) : {};
    return [
      {
        url: origin + path,
        mirror,
        overridePath: path !== "",
        skipVerify: tls.insecure_skip_verify === true,
        ca: stringAt(tls, ["ca_file"]),
        clientCert: stringAt(tls, ["cert_file"]),
        clientKey: stringAt(tls, ["key_file"]),
      },
    ];
  };

  const withTls = Object.keys(configs)
    .filter((host) => valueAt(configs, [host, "tls"]) !== undefined && !host.includes("/"))
    .map((host) => (host === HUB.authority ? HUB.name : host));
  const routes = new Map<string, HostsEntry[]>();
  for (const name of new Set([...Object.keys(mirrors), ...withTls])) {
    const listed = stringsAt(mirrors, [name in mirrors ? name : "*", "endpoint"]).flatMap((url) => entryOf(url, true));
    const authority = name === HUB.name ? HUB.authority : name;
    const listsItself = listed.some(({ url }) => url.split("/")[2] === authority);
    const entries = name === "*" || listsItself ? listed : [...listed, ...entryOf(authority, false)];
    if (entries.length > 0 && !/\/|^\.*$/.test(name)) routes.set(name === "*" ? DEFAULT_FOLDER : name, entries);
  }
  return routes;
}
