import { posix } from "node:path";
import type { Table } from "../../../shared/containerd/tables.ts";
import { messageOf, systemCode } from "../../../shared/errors.ts";
import { KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { poll } from "../../../shared/poll.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { readKubeconfig, reasonOf, requestJson } from "../../system/kubernetes/api.ts";
import { type Flags, parseFlags } from "../../system/kubernetes/formats.ts";
import { unitProperties } from "../../system/systemd.ts";

const TIMEOUT_MS = 60_000;
const EXEC_MS = 5000;
const CONFIGZ_TIMEOUT_MS = 4000;
/** Within this time of its start, the kubelet has read its file and the journal has what it said of that. */
const STARTING_MS = 30_000;

/** The running kubelet. It reads its settings once, so what it has told is kept for as long as it runs. */
export interface Kubelet {
  readonly pid: number;
  readonly startedUnixMs: number;
  readonly program: string;
  readonly flags: Flags;
  readonly version?: string;
  config?: Table;
  ignoredFields?: string[];
}

/** Why /configz could not be read. `passing` is set where waiting may help. */
export interface ConfigzFailure {
  readonly reason: string;
  readonly passing: boolean;
}

const known = new WeakMap<object, { readonly start: string; readonly kubelet: Kubelet }>();

/** Describes the kubelet's process, or gives undefined unless it runs. */
export async function findKubelet({ host, signal }: ReadContext): Promise<Kubelet | undefined> {
  const property = await unitProperties(KUBELET_UNIT, ["MainPID", "ExecMainStartTimestampMonotonic"], host, signal);
  const [pid, start] = [Number(property("MainPID")), property("ExecMainStartTimestampMonotonic")];
  const last = known.get(host.machine);
  if (last?.start === start && last.kubelet.pid === pid) return last.kubelet;

  const argv = pid > 0 ? await argvOf(pid, { host, signal }) : undefined;
  if (!argv?.[0]) return undefined;
  const ageMs = Number(process.hrtime.bigint() / 1_000_000n) - Number(start) / 1000;
  const kubelet = {
    pid,
    startedUnixMs: Date.now() - ageMs,
    program: argv[0],
    flags: parseFlags(argv),
    version: await versionOf(pid, host),
  };
  known.set(host.machine, { start, kubelet });
  return kubelet;
}

/** systemd names the process before that has become the unit's program. */
async function argvOf(pid: number, { host, signal }: ReadContext): Promise<string[] | undefined> {
  for await (const _ of poll({ intervalMs: 50, timeoutMs: EXEC_MS, signal })) {
    const line = await host.readText(`/proc/${pid}/cmdline`).catch(() => undefined);
    if (line === undefined) return undefined;
    if (!/^($|\(|[^\0]*\/(init|systemd|systemd-executor)\0)/.test(line)) return line.replace(/\0$/, "").split("\0");
  }
  return undefined;
}

/** Gives the version of the binary that was started, which may have been replaced since. */
async function versionOf(pid: number, host: ReadHost): Promise<string | undefined> {
  const link = `/proc/${pid}/exe`;
  const path = (await host.readLink(link).catch(() => undefined)) ?? "";
  if (!posix.basename(path).startsWith("kubelet")) return undefined;
  const text = path.endsWith(" (deleted)")
    ? (await host.tryRun([link, "--version"], { timeoutMs: TIMEOUT_MS })).stdout
    : await host.versionText(path);
  return /v\d+\.\d+\.\d+\S*/.exec(text)?.[0];
}

/** Fills in `kubelet.config` from its /configz, or says why it cannot. */
export async function askForConfig(
  kubelet: Kubelet,
  kubeconfig: string,
  planned: Table,
  { host, signal }: ReadContext,
): Promise<ConfigzFailure | undefined> {
  if (kubelet.config) return undefined;
  const address = String(kubelet.flags.address ?? planned.address ?? "");
  const server = formatHostPort({
    host: ["", "0.0.0.0", "::"].includes(address) ? "127.0.0.1" : address,
    port: Number(kubelet.flags.port ?? planned.port) || 10250,
  });
  try {
    const access = { ...(await readKubeconfig(host, kubeconfig)), server: `https://${server}` };
    // A kubelet signs its own certificate, and serves it long after it has expired. The API server takes it too.
    const request = { method: "GET", path: "/configz", timeoutMs: CONFIGZ_TIMEOUT_MS, anyCertificate: true };
    const answer = await requestJson(access, request, signal);
    // The kubelet asks the API server who may call it, and answers 500 while that is down.
    if (answer.status !== 200)
      return { reason: `it answers ${reasonOf(answer).trim()}`, passing: answer.status >= 500 };
    kubelet.config = (JSON.parse(answer.text) as { kubeletconfig: Table }).kubeletconfig;
    return undefined;
  } catch (caught) {
    signal.throwIfAborted();
    // With serverTLSBootstrap, the handshake fails until someone has approved its certificate.
    const isHandshake = /^(EPROTO|ERR_SSL)/.test(systemCode((caught as Error).cause) ?? "");
    return { reason: messageOf(caught), passing: !isHandshake };
  }
}

/** Lists the fields of its file that the kubelet did not know. It says so only in its log, as it starts. */
export async function ignoredFields(kubelet: Kubelet, { host, signal }: ReadContext): Promise<string[]> {
  if (kubelet.ignoredFields) return kubelet.ignoredFields;
  const [since, until] = [kubelet.startedUnixMs - 2000, kubelet.startedUnixMs + STARTING_MS];
  const span = [`--since=@${Math.floor(since / 1000)}`, `--until=@${Math.ceil(until / 1000)}`];
  const argv = ["journalctl", `_PID=${kubelet.pid}`, "--boot", ...span, "--output=cat", "--quiet"];
  const complete = Date.now() > until;
  const { stdout } = await host.tryRun(argv, { signal, timeoutMs: TIMEOUT_MS });
  const fields = new Set([...stdout.matchAll(/unknown field:? \\*"?([\w.[\]-]+)/g)].flatMap(([, name]) => name ?? []));
  if (complete) kubelet.ignoredFields = [...fields];
  return [...fields];
}
