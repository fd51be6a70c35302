import { posix } from "node:path";
import { create } from "@bufbuild/protobuf";
import { type HostsEntry, PLANNED_MARK } from "../../shared/containerd/hosts-toml.ts";
import { inlineRoutes } from "../../shared/containerd/inline-mirrors.ts";
import { ASSUMED_RELEASE, HOSTS_FOLDER, PROXY_DROP_IN } from "../../shared/containerd/names.ts";
import { criPath } from "../../shared/containerd/settings.ts";
import { stringAt, stringsAt, type Table, tableAt, valueAt } from "../../shared/containerd/tables.ts";
import { parseToml } from "../../shared/containerd/toml.ts";
import { modernised } from "../../shared/containerd/versions.ts";
import { type RegistryEndpoint, RegistryEndpointSchema } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import { type ProxySettings, proxyFromEnvironment } from "../../shared/http/proxy.ts";
import { hasLogin } from "../../shared/registry/model.ts";
import { atLeast, parseVersion, type Version } from "../../shared/values/version.ts";
import type { ReadContext, ReadHost } from "../host/host.ts";
import { environmentOf, hostsFoldersOf, installedContainerd, portlessName, readUnit } from "../system/containerd.ts";

/** The file is only read here, so no version of it is too new. */
const ANY_RELEASE = parseVersion("99.0.0");
/** The settings of a runtime that takes nothing from the node's own containerd. */
export const NO_SETTINGS: NodeSettings = { config: {}, configPath: "", release: ANY_RELEASE };

/** What a node's containerd has besides the plan. It stays in force, so a proof has to count it. */
export interface NodeSettings {
  readonly config: Table;
  readonly configPath: string;
  /** The version of the containerd that will do the pull. */
  readonly release: Version;
  readonly proxy?: ProxySettings;
}

/** One host on the route of a pull. */
export interface RouteHost {
  readonly endpoint: RegistryEndpoint;
  /** It is asked for content by digest, and not what a tag stands for. */
  readonly pullOnly?: boolean;
}

/** A route that the node's own configuration gives, with the file that gives it. */
export interface NodeRoute {
  readonly file: string;
  readonly route: RouteHost[];
}

type NodeEntry = HostsEntry & Pick<RouteHost, "pullOnly">;

/** Reads the node's own settings. An empty `version` means that of the containerd which is installed. */
export async function readNodeSettings({ host }: ReadContext, version: string): Promise<NodeSettings> {
  const unit = await readUnit(host);
  const { configPath, pid } = unit;
  const installed = version || host.confined ? undefined : await installedContainerd(host, unit);
  const release = parseVersion(version || installed?.version || ASSUMED_RELEASE);
  const config = modernised(parseToml((await host.readText(configPath)) ?? "", configPath), ANY_RELEASE);
  // A proxy that an earlier plan set leaves with it.
  if (!pid || (await host.stat(PROXY_DROP_IN))) return { config, configPath, release };
  return { config, configPath, release, proxy: proxyFromEnvironment(await environmentOf(host, unit)) };
}

/** Lists the registry hosts that the node's config.toml has settings for. */
export function hostsWithNodeLogin({ config }: NodeSettings): string[] {
  return Object.keys(tableAt(config, criPath(config, "registry", "configs")));
}

/** Adds the node's own login for that host to an endpoint, if the plan gives none. */
export function withNodeLogin(endpoint: RegistryEndpoint, { config }: NodeSettings): RegistryEndpoint {
  if (hasLogin(endpoint)) return endpoint;
  const auth = tableAt(config, criPath(config, "registry", "configs", endpoint.authority, "auth"));
  const [, user = "", secret = ""] =
    /^([^:]*):(.*)$/s.exec(Buffer.from(stringAt(auth, ["auth"]), "base64").toString()) ?? [];
  return {
    ...endpoint,
    username: stringAt(auth, ["username"]) || user,
    password: stringAt(auth, ["password"]) || secret,
    identityToken: stringAt(auth, ["identitytoken"]),
  };
}

/** Finds the node's own route for a folder's name. `upstream` is where a route that names no server ends. */
export async function nodeRoute(
  host: Files,
  { config, configPath, release }: NodeSettings,
  name: string,
  upstream: string,
): Promise<NodeRoute | undefined> {
  const found = async (file: string, entries: readonly NodeEntry[]): Promise<NodeRoute> => ({
    file,
    route: await Promise.all(
      entries.map(async (entry) => ({ endpoint: await endpointOf(host, entry), pullOnly: entry.pullOnly })),
    ),
  });
  for (const root of new Set([HOSTS_FOLDER, ...hostsFoldersOf(config)])) {
    for (const folder of new Set([`${root}/${portlessName(name)}`, `${root}/${name}`])) {
      const file = `${folder}/hosts.toml`;
      const text = await host.readText(file);
      if (text?.startsWith(PLANNED_MARK)) continue;
      const table = text ? parseToml(text, file) : undefined;
      // containerd passes over an empty file, and before 1.7.32 one with no `host` table. The folder still counts.
      if (table && ("host" in table || atLeast(release, 1, 7, 32)))
        return found(file, entriesOf(table, folder, upstream));
      const files = (await host.list(folder)).map((entry) => `${folder}/${entry}`);
      const [ca, clientCert, clientKey] = [".crt", ".cert", ".key"].map((end) =>
        files.find((one) => one.endsWith(end)),
      );
      if (ca || clientCert || text !== undefined)
        return found(folder, [{ url: upstream, mirror: false, ca, clientCert, clientKey }]);
    }
  }
  const inline = inlineRoutes(config).get(name);
  return inline && found(configPath, name.startsWith("_") ? [...inline, { url: upstream, mirror: false }] : inline);
}

function entriesOf(file: Table, folder: string, upstream: string): NodeEntry[] {
  const hosts = Object.keys(tableAt(file, ["host"])).map((url) => [url, tableAt(file, ["host", url])] as const);
  const inFolder = (path: unknown): string | undefined =>
    typeof path === "string" && path !== "" ? posix.resolve(folder, path) : undefined;
  return [...hosts, [stringAt(file, ["server"]) || upstream, file] as const].flatMap(([url, table]) => {
    const capabilities = stringsAt(table, ["capabilities"]);
    if (capabilities.length > 0 && !capabilities.includes("pull")) return [];
    const [clientCert, clientKey] = [valueAt(table, ["client"])].flat(2).map(inFolder);
    return {
      url: url.startsWith("http") ? url : `https://${url}`,
      mirror: table !== file,
      pullOnly: capabilities.length > 0 && !capabilities.includes("resolve"),
      overridePath: table.override_path === true,
      skipVerify: table.skip_verify === true,
      ca: inFolder(stringsAt(table, ["ca"])[0]),
      clientCert,
      clientKey: clientKey ?? clientCert,
    };
  });
}

async function endpointOf(host: Files, entry: HostsEntry): Promise<RegistryEndpoint> {
  const [, scheme, authority, path = ""] = /^(https?):\/\/([^/]+)(.*?)\/*$/.exec(entry.url) ?? [];
  const [ca, clientCert, clientKey] = await Promise.all(
    [entry.ca, entry.clientCert, entry.clientKey].map((file) => (file ? host.readText(file) : undefined)),
  );
  return create(RegistryEndpointSchema, {
    authority,
    plainHttp: scheme === "http",
    apiPath: entry.overridePath || path.endsWith("/v2") ? path : `${path}/v2`,
    skipVerify: entry.skipVerify,
    ca,
    clientCert,
    clientKey,
  });
}

/** The reads that finding a route needs. */
export type Files = Pick<ReadHost, "readText" | "list">;

/** Shows the node's files as they will be once the planned ones, by path, are written. */
export function withPlannedFiles(host: Files, planned: Readonly<Record<string, string>>): Files {
  return {
    readText: async (path) => planned[path] ?? host.readText(path),
    async list(folder) {
      const added = Object.keys(planned).filter((path) => posix.dirname(path) === folder);
      return [...new Set([...(await host.list(folder)), ...added.map((path) => posix.basename(path))])];
    },
  };
}
