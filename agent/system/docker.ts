import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { DOCKER_SOCKET, DOCKER_UNIT, PODS_ON_DOCKER } from "../../shared/docker/names.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import { parseObject } from "../../shared/json.ts";
import type { ReadContext, ReadHost, RunOptions, RunResult } from "../host/host.ts";
import { versionOf } from "./containerd.ts";
import { PROCESS_PROPERTIES, type UnitProperties, unitProperties } from "./systemd.ts";

const CALL_TIMEOUT_MS = 20_000;
/** The label by which the kubelet's shim and cri-dockerd tell a pod's sandbox from its containers. */
export const KIND_LABEL = "io.kubernetes.docker.type";

/** What the running daemon says of itself. */
export interface DockerInfo {
  readonly ServerVersion: string;
  readonly DockerRootDir: string;
  readonly CgroupDriver: string;
  readonly Driver: string;
  readonly DriverStatus: readonly (readonly string[])[] | null;
  readonly LoggingDriver: string;
  readonly DefaultRuntime: string;
  readonly LiveRestoreEnabled: boolean;
  readonly Containers: number;
  readonly ContainersRunning: number;
  readonly RegistryConfig: {
    readonly Mirrors: readonly string[] | null;
    readonly IndexConfigs: Readonly<Record<string, { readonly Secure: boolean }>>;
  };
}

/** A container as Docker lists it. */
export interface DockerContainer {
  readonly Id: string;
  readonly Names: readonly string[];
  readonly ImageID: string;
  readonly Labels: Readonly<Record<string, string>>;
}

/** The parts of `docker inspect` that kkctl reads. */
export interface InspectedContainer {
  readonly Created: string;
  readonly Path: string;
  readonly Args: readonly string[];
  readonly State: { readonly Pid: number };
}

/** Docker's systemd unit. */
export interface DockerUnit {
  readonly loaded: boolean;
  readonly active: boolean;
  readonly pid: number;
  /** The running process's arguments, which have the unit's variables filled in, or else those of its file. */
  readonly argv: readonly string[];
}

/** Calls Docker's API. It gives undefined for what does not exist, and for an answer with no body. */
export async function askDocker<Answer>(
  path: string,
  signal: AbortSignal,
  { method = "GET", timeoutMs = CALL_TIMEOUT_MS } = {},
): Promise<Answer | undefined> {
  const unhealthy = (message: string): KkError =>
    new KkError({ code: "unhealthy", message, remedy: "See `journalctl -u docker` on the node." });
  let [status, body] = [0, ""];
  try {
    const call = request({ socketPath: DOCKER_SOCKET, path, method, signal, timeout: timeoutMs, agent: false });
    call.on("timeout", () => call.destroy(new Error(`no answer in ${timeoutMs / 1000} s`)));
    const [response] = (await once(call.end(), "response")) as [IncomingMessage];
    [status, body] = [response.statusCode ?? 0, await text(response)];
  } catch (caught) {
    signal.throwIfAborted();
    throw unhealthy(`Docker does not answer: ${messageOf(caught)}`);
  }
  if (status >= 400 && status !== 404) throw unhealthy(`Docker says: ${parseObject(body).message ?? body}`);
  return status === 200 ? (JSON.parse(body) as Answer) : undefined;
}

/** Runs the `docker` command as root would, but always against this node's daemon. */
export function runDocker(args: readonly string[], host: ReadHost, options: RunOptions): Promise<RunResult> {
  return host.run(["docker", "--host", `unix://${DOCKER_SOCKET}`, ...args], { ...options, env: { HOME: "/root" } });
}

/** Pulls an image with root's logins, as `docker pull` does. */
export async function pullWithDocker(image: string, host: ReadHost, options: RunOptions): Promise<void> {
  try {
    await runDocker(["pull", "--quiet", image], host, options);
  } catch (caught) {
    options.signal?.throwIfAborted();
    const remedy = `Run \`kkctl images explain PLAN ${image} --node NODE\` to see where the pull goes.`;
    throw new KkError({ code: "pull-failed", message: `Docker could not pull ${image}: ${messageOf(caught)}`, remedy });
  }
}

export function dockerInfo(signal: AbortSignal): Promise<DockerInfo | undefined> {
  return askDocker("/info", signal);
}

export function dockerImage(
  ref: string,
  signal: AbortSignal,
): Promise<{ readonly Id: string; readonly RepoTags: readonly string[] | null } | undefined> {
  return askDocker(`/images/${ref}/json`, signal);
}

/** Lists the running containers that have these labels, each `NAME` or `NAME=VALUE`. `all` adds the stopped ones. */
export async function dockerContainers(
  label: readonly string[],
  signal: AbortSignal,
  all = false,
): Promise<DockerContainer[]> {
  const query = new URLSearchParams({ all: String(all), filters: JSON.stringify({ label }) });
  return (await askDocker<DockerContainer[]>(`/containers/json?${query}`, signal)) ?? [];
}

export function inspectContainer(id: string, signal: AbortSignal): Promise<InspectedContainer | undefined> {
  return askDocker(`/containers/${id}/json`, signal);
}

export async function stopDockerContainer(id: string, graceSeconds: number, signal: AbortSignal): Promise<void> {
  const timeoutMs = graceSeconds * 1000 + 60_000;
  await askDocker(`/containers/${id}/stop?t=${graceSeconds}`, signal, { method: "POST", timeoutMs });
}

/** Names the running containers that are not Kubernetes'. */
export async function otherContainers(signal: AbortSignal): Promise<string[]> {
  const others = (await dockerContainers([], signal)).filter(({ Labels }) => !Labels[KIND_LABEL]);
  return others.map(({ Names, Id }) => Names[0]?.replace(/^\//, "") ?? Id).sort();
}

/** Names the volumes that lie in Docker's data folder. */
export async function localVolumes(signal: AbortSignal): Promise<string[]> {
  const query = new URLSearchParams({ filters: JSON.stringify({ driver: ["local"] }) });
  const answer = await askDocker<{ Volumes: { Name: string }[] | null }>(`/volumes?${query}`, signal);
  return (answer?.Volumes ?? []).map(({ Name }) => Name).sort();
}

/** Reads Docker's unit. Ask it first: a call to the socket would start a Docker that someone has stopped. */
export async function readDockerUnit(host: ReadHost): Promise<DockerUnit> {
  return dockerUnitFrom(await unitProperties(DOCKER_UNIT, PROCESS_PROPERTIES, host), host);
}

/** Describes Docker's unit by its PROCESS_PROPERTIES. */
export async function dockerUnitFrom(field: UnitProperties, host: ReadHost): Promise<DockerUnit> {
  const pid = Number(field("MainPID"));
  const running = pid ? await host.readText(`/proc/${pid}/cmdline`).catch(() => undefined) : undefined;
  const configured = /argv\[\]=(.*?) ; /.exec(field("ExecStart"))?.[1] ?? "";
  return {
    loaded: field("LoadState") === "loaded",
    active: field("ActiveState") === "active",
    pid,
    argv: running ? running.split("\0") : configured.split(" "),
  };
}

/** The release of the dockerd that the unit starts. */
export async function installedDocker(host: ReadHost, { loaded, argv }: DockerUnit): Promise<string | undefined> {
  if (!loaded) return undefined;
  return versionOf(host, argv[0]?.endsWith("/dockerd") ? argv[0] : await host.which("dockerd"));
}

/** How to reach the runtime of the node's pods, for a step that does not name one. */
export async function podRuntime({ host, signal }: ReadContext): Promise<{ signal: AbortSignal; socket?: string }> {
  return { signal, socket: (await host.stat(PODS_ON_DOCKER)) && DOCKER_SOCKET };
}

export function isDocker({ socket }: { readonly socket?: string }): boolean {
  return socket === DOCKER_SOCKET;
}
