import { NOWHERE_URL } from "../registry/model.ts";
import { atLeast, type Version } from "../values/version.ts";
import type { Table } from "./tables.ts";
import { formatToml, parseToml } from "./toml.ts";

/** One host of a hosts.toml. The last three fields are paths. */
export interface HostsEntry {
  readonly url: string;
  readonly mirror: boolean;
  /** The URL's path is the API root, `/v2` included. */
  readonly overridePath?: boolean;
  readonly skipVerify?: boolean;
  readonly ca?: string;
  readonly clientCert?: string;
  readonly clientKey?: string;
}

interface HostsOptions {
  readonly release: Version;
  /** After the entries, the image's own registry is tried, whichever that is. */
  readonly thenUpstream: boolean;
}

/** The first line of a hosts.toml that comes from a plan, as opposed to one that is the node's own. */
export const PLANNED_MARK = "# Written by kkctl from the plan.\n";

const NOWHERE: HostsEntry = { url: NOWHERE_URL, mirror: false };
const NO_PULLS = { capabilities: ["push"] };

/**
 * A file that makes containerd try exactly `entries`, in order. Two of its habits shape it: with no `server` it adds
 * the upstream, and before 1.7.32 it ignores a file with no `host` table.
 */
export function renderHostsToml(entries: readonly HostsEntry[], { release, thenUpstream }: HostsOptions): string {
  const format = (file: Table): string => formatFor(release, file);
  const tables = (hosts: readonly HostsEntry[], extra: Table = {}): Table =>
    Object.fromEntries(hosts.map((entry) => [entry.url, { ...settingsOf(entry), ...extra }]));
  if (thenUpstream) return format({ host: tables(entries) });
  const last = entries.at(-1) ?? NOWHERE;
  const server = { server: last.url, ...settingsOf(last) };
  // An IPv6 address is safest as a value, which every release reads alike.
  if (entries.length > 1 || last.url.includes("[")) return format({ ...server, host: tables(entries.slice(0, -1)) });
  // A lone host is both `server` and the only `host` table. The first gets no pulls, so that it is tried only once.
  return format({ ...server, ...NO_PULLS, host: tables([last], last === NOWHERE ? NO_PULLS : {}) });
}

/** A planned file as it would have been rendered for this release. */
export function respellHostsToml(text: string, release: Version): string {
  return PLANNED_MARK + formatFor(release, parseToml(text, "hosts.toml"));
}

/** Writes the TOML for a release. containerd 2.x finds hosts by their table headers alone. */
function formatFor(release: Version, file: Table): string {
  return formatToml(file, { bracketsInHeaders: atLeast(release, 2, 0) });
}

function settingsOf({ mirror, overridePath, skipVerify, ca, clientCert, clientKey }: HostsEntry): Table {
  return {
    capabilities: mirror ? ["pull", "resolve"] : ["pull", "resolve", "push"],
    ...(overridePath && { override_path: true }),
    ...(skipVerify && { skip_verify: true }),
    ...(ca && { ca }),
    ...(clientCert && { client: [[clientCert, clientKey ?? ""]] }),
  };
}
