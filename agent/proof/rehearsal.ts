import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { CRI, DEFAULT_FOLDER } from "../../shared/containerd/names.ts";
import { stringAt, type Table } from "../../shared/containerd/tables.ts";
import { formatToml } from "../../shared/containerd/toml.ts";
import { KkError } from "../../shared/errors.ts";
import type { RegistryEndpoint } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import type { RegistryClientOptions } from "../../shared/registry/client.ts";
import { apiRootOf, NOWHERE_URL } from "../../shared/registry/model.ts";
import { atLeast, bareVersion } from "../../shared/values/version.ts";
import type { WriteContext } from "../host/host.ts";
import { installedContainerd, readUnit } from "../system/containerd.ts";
import { isCriReady, pullFailure } from "../system/cri/client.ts";
import type { NodeSettings, RouteHost } from "./node-settings.ts";

const START_MS = 20_000;
/** This folder is in memory, since the configuration holds logins. */
const STATE = "/run/kkctl-rehearsal";
/** This folder is inside containerd's own root, whose disk has room for images and suits its snapshotter. */
const ROOT_NAME = "kkctl-rehearsal";
const WITH_HOSTS_FILE = 'mount --bind "$0" /etc/hosts && exec "$@"';

/** Every rehearsal uses the same two folders, and so removes what a killed agent has left there. */
const oneAtATime = pLimit(1);

/** The registry settings that a rehearsal pulls with. */
export interface RehearsalSetup {
  readonly route: readonly RouteHost[];
  readonly logins: readonly RegistryEndpoint[];
  readonly network: Pick<RegistryClientOptions, "addresses" | "proxy">;
  readonly settings: NodeSettings;
  /** The time by which the rehearsal must have ended. */
  readonly deadline: number;
}

/** The outcome of a rehearsal. */
export interface Rehearsed {
  readonly version: string;
  /** Why the pull failed, in containerd's words. It is absent if the pull worked. */
  readonly failure?: string;
}

/**
 * Has the node's containerd pull an image, as a second process with a root and a configuration of its own. It gives
 * undefined if that tells nothing: the node lacks the release that will pull, it does not start, or time runs out.
 */
export function rehearse(image: string, setup: RehearsalSetup, context: WriteContext): Promise<Rehearsed | undefined> {
  return oneAtATime(async () => {
    const { host, signal } = context;
    const { config, release } = setup.settings;
    const unit = await readUnit(host);
    const installed = await installedContainerd(host, unit);
    if (installed?.version !== bareVersion(release) || Date.now() >= setup.deadline) return undefined;
    const ownRoot = unit.flags.root ?? (stringAt(config, ["root"]) || "/var/lib/containerd");
    const root = `${(await host.stat(ownRoot)) ? ownRoot : "/var/lib"}/${ROOT_NAME}`;
    const clear = (): Promise<unknown> => Promise.all([STATE, root].map((folder) => host.removeTree(folder)));
    const socket = `${STATE}/${randomUUID()}.sock`;
    const done = new AbortController();
    let running: Promise<unknown> | undefined;
    try {
      await clear();
      for (const folder of [STATE, root]) await host.makePrivateFolder(folder);
      const files = filesFor(setup, { root, socket, hostsFile: (await host.readText("/etc/hosts")) ?? "" });
      for (const [name, text] of Object.entries(files)) await host.write(`${STATE}/${name}`, text, { mode: 0o600 });
      const timeoutMs = Math.max(1, setup.deadline - Date.now());
      // `timeout` ends it even if the agent is killed. Its mounts, the plan's host names among them, are its own.
      const argv = [
        ...["timeout", "-s", "KILL", String(Math.ceil(timeoutMs / 1000)), "unshare", "--mount"],
        ...["sh", "-c", WITH_HOSTS_FILE, `${STATE}/hosts`, installed.binary, "--config", `${STATE}/config.toml`],
      ];
      const asking = AbortSignal.any([signal, done.signal]);
      running = Promise.allSettled([host.tryRun(argv, { env: environmentFor(setup), signal: asking })]).then(() =>
        done.abort(),
      );
      if (!(await isCriReady({ signal: asking, socket, waitMs: START_MS }))) return undefined;
      return { version: installed.version, failure: await pullFailure(image, { signal: asking, socket, timeoutMs }) };
    } catch (caught) {
      signal.throwIfAborted();
      if (done.signal.aborted || caught instanceof KkError) return undefined;
      throw caught;
    } finally {
      done.abort();
      await running;
      await clear();
    }
  });
}

/** Gives the rehearsal's files, by their path under the state folder. */
function filesFor(
  { route, logins, network, settings: { release } }: RehearsalSetup,
  { root, socket, hostsFile }: { root: string; socket: string; hostsFile: string },
): Record<string, string> {
  const files: Record<string, string> = {};
  const pem = (name: string, text: string): string => {
    files[name] = text;
    return `${STATE}/${name}`;
  };
  const hosts = route.map(({ endpoint, pullOnly }, index): [string, Table] => {
    const { skipVerify, ca, clientCert, clientKey } = endpoint;
    const settings = {
      capabilities: pullOnly ? ["pull"] : ["pull", "resolve"],
      override_path: true,
      ...(skipVerify && { skip_verify: true }),
      ...(ca && { ca: pem(`${index}.crt`, ca) }),
      ...(clientCert && { client: [[pem(`${index}.cert`, clientCert), pem(`${index}.key`, clientKey)]] }),
    };
    return [apiRootOf(endpoint), settings];
  });
  const auths = logins.map(({ authority, username, password, identityToken }) => [
    authority,
    { auth: username ? { username, password } : { identitytoken: identityToken } },
  ]);
  const registry = { config_path: `${STATE}/certs.d`, ...(auths.length > 0 && { configs: Object.fromEntries(auths) }) };
  const config = {
    version: 2n,
    root,
    state: `${STATE}/state`,
    imports: [],
    // These two would touch the folders of the node's own containerd.
    disabled_plugins: ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"],
    grpc: { address: socket },
    plugins: { [CRI]: { cni: { conf_dir: `${STATE}/cni` }, enable_cdi: false, registry } },
  };
  const format = (table: Table): string => formatToml(table, { bracketsInHeaders: atLeast(release, 2, 0) });
  const names = Object.entries(network.addresses ?? {}).map(([name, address]) => `${address} ${name}\n`);
  return {
    ...files,
    hosts: names.join("") + hostsFile,
    "config.toml": format(config),
    [`certs.d/${DEFAULT_FOLDER}/hosts.toml`]: format({
      server: NOWHERE_URL,
      capabilities: ["push"],
      host: Object.fromEntries(hosts),
    }),
  };
}

/** Go reads either spelling, and the agent's own must not count. */
function environmentFor({ network: { proxy } }: RehearsalSetup): Record<string, string> {
  const values = { http: proxy?.http?.href, https: proxy?.https?.href, no: proxy?.noProxy.join(",") };
  return Object.fromEntries(
    Object.entries(values).flatMap(([kind, value = ""]) => [
      [`${kind}_proxy`, value],
      [`${kind.toUpperCase()}_PROXY`, value],
    ]),
  );
}
