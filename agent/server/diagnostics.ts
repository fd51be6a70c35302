import { isUtf8 } from "node:buffer";
import { toJson } from "@bufbuild/protobuf";
import { messageOf } from "../../shared/errors.ts";
import { type Facts, FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { GetDiagnosticsRequest } from "../../shared/gen/kkctl/v1/support_pb.ts";
import { createScrubber, scrubbedJson, secretsIn } from "../../shared/scrub.ts";
import { outputRedactor } from "../engine/output-redactor.ts";
import { fileOf } from "../engine/steps.ts";
import { expandGlob, type ReadHost } from "../host/host.ts";
import { readSegment, segmentNumbers } from "../state/journal.ts";
import type { Ledger } from "../state/ledger.ts";
import { decodeStep, type JournalRecord } from "../state/records.ts";
import type { NodeStore } from "../state/store.ts";

const UNITS = ["containerd", "docker", "cri-docker", "kubelet", "k3s", "k3s-agent", "etcd"];
const CONFIGS = [
  "/etc/os-release",
  "/etc/hosts",
  "/etc/resolv.conf",
  "/etc/containerd/*.toml",
  "/etc/containerd/conf.d/*.toml",
  "/etc/containerd/certs.d/*/hosts.toml",
  "/etc/docker/daemon.json",
  "/etc/crictl.yaml",
  "/etc/cni/net.d/*.conf*",
  "/etc/kubernetes/kkctl/kubeadm.yaml",
  "/etc/kubernetes/kubelet.conf",
  "/etc/kubernetes/manifests/*.yaml",
  "/var/lib/kubelet/config.yaml",
  "/var/lib/kubelet/kubeadm-flags.env",
  "/etc/rancher/k3s/config.yaml",
  "/etc/rancher/k3s/config.yaml.d/*.yaml",
  "/etc/rancher/k3s/registries.yaml",
  "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
  ...UNITS.map((unit) => `/etc/systemd/system/${unit}.service`),
  ...UNITS.map((unit) => `/etc/systemd/system/${unit}.service.d/*.conf`),
];
const MOST_BYTES = 256 * 1024;
const READABLE_BY_ALL = 0o004;
const LOGGED_UNITS = ["kk-agent", "containerd", "docker", "cri-docker", "kubelet", "k3s", "k3s-agent", "etcd"];
const REPORT_TIMEOUT_MS = 20_000;
const MOST_CHARACTERS = 4 * 1024 * 1024;
const STATE_REPORTS: Record<string, readonly string[]> = {
  "state/containerd-config.toml": ["containerd", "config", "dump"],
  "state/failed-units.txt": ["systemctl", "--failed", "--no-pager", "--plain"],
  "state/timers.txt": ["systemctl", "list-timers", "--all", "--no-pager"],
  "state/addresses.txt": ["ip", "address"],
  "state/routes.txt": ["ip", "route", "show", "table", "all"],
  "state/disks.txt": ["df", "--human-readable", "--local", "--print-type"],
};
const NEWEST_SEGMENTS = 2;

/** Gathers this node's part of a support bundle. A secret that is found in one place is blanked in all. */
export async function gatherDiagnostics(
  { secrets, logLines }: GetDiagnosticsRequest,
  store: NodeStore,
  facts: Facts,
  signal: AbortSignal,
): Promise<{ path: string; text: string }[]> {
  const { host } = store;
  const { ledger } = store.journal;
  const redactOutput = await outputRedactor(store);
  const { texts, omitted, withheld } = await readConfigs(host, ledger);
  const reports = await runReports(host, logLines, signal);
  const records = await recentRecords(host).catch((caught: unknown) => {
    omitted.set("journal", messageOf(caught));
    return [];
  });
  const oneLiners = withheld.map((text) => text.trim()).filter((text) => /^\S{8,}$/.test(text));
  const scrub = createScrubber([
    ...secrets,
    ...ledger.secrets(),
    ...records.flatMap(secretsOfRecord),
    ...[...texts.values(), ...withheld].flatMap(secretsIn),
    ...oneLiners,
  ]);
  return [
    { path: "facts.json", text: scrubbedJson(toJson(FactsSchema, facts), scrub) },
    { path: "ledger.json", text: scrubbedJson(outlineOfLedger(ledger), scrub) },
    { path: "journal.jsonl", text: records.map((record) => scrubbedJson(outlineOf(record), scrub, 0)).join("") },
    { path: "omitted.txt", text: [...omitted].map(([path, reason]) => `${scrub(path)} (${scrub(reason)})\n`).join("") },
    ...[...texts].map(([path, text]) => ({ path: `files${path}`, text: scrub(text) })),
    ...[...reports].map(([path, text]) => ({ path, text: scrub(redactOutput(text)) })),
  ];
}

/** The configuration files that were found for a support bundle. */
export interface Configs {
  /** Their texts by path, with the secrets still in them. */
  readonly texts: Map<string, string>;
  /** The reason why each other file is left out, by path. */
  readonly omitted: Map<string, string>;
  /** The texts of files that are never sent, to be blanked wherever else they show. */
  readonly withheld: string[];
}

/** Reads the known configuration files, and those of the plan that any user of the node could read. */
async function readConfigs(host: ReadHost, ledger: Ledger): Promise<Configs> {
  const configs: Configs = { texts: new Map(), omitted: new Map(), withheld: [] };
  const planned = ledger.entries().flatMap(({ step }) => {
    const file = fileOf(decodeStep(step));
    return file && file.marker === undefined ? [file] : [];
  });
  const known = new Set(
    (await Promise.all(CONFIGS.map((pattern) => expandGlob(host, pattern).catch(() => [])))).flat(),
  );
  const marked = planned.filter(({ sensitive }) => sensitive).map(({ path }) => host.realPath(path).catch(() => path));
  const sensitive = new Set(await Promise.all(marked));

  const read = async (path: string): Promise<string | undefined> => {
    const info = await host.stat(path);
    if (info?.type !== "file") return undefined;
    if (info.size > MOST_BYTES) return "too large";
    const content = (await host.read(path)) ?? Buffer.alloc(0);
    if (!isUtf8(content) || content.includes(0)) return "not text";
    const isSensitive = sensitive.has(await host.realPath(path));
    if (isSensitive || !(known.has(path) || info.mode & READABLE_BY_ALL)) {
      configs.withheld.push(content.toString());
      return isSensitive ? "sensitive" : "not readable by all";
    }
    configs.texts.set(path, content.toString());
    return undefined;
  };
  for (const path of new Set([...known, ...planned.map((file) => file.path)])) {
    const reason = await read(path).catch(messageOf);
    if (reason !== undefined) configs.omitted.set(path, reason);
  }
  return configs;
}

/** Gathers what programs say of the node, by path in the bundle. One that is missing, or has no log, gives nothing. */
async function runReports(host: ReadHost, logLines: number, signal: AbortSignal): Promise<Map<string, string>> {
  if (host.confined) return new Map();
  const journal = ["journalctl", "--quiet", "--no-pager", "--utc", "--output=short-iso", `--lines=${logLines}`];
  const commands = Object.entries({
    ...STATE_REPORTS,
    ...Object.fromEntries(LOGGED_UNITS.map((unit) => [`logs/${unit}.log`, [...journal, `--unit=${unit}.service`]])),
    "logs/kernel.log": [...journal, "--dmesg"],
  });
  const run = async (argv: readonly string[]): Promise<string> => {
    const { exitCode, stdout, stderr } = await host.tryRun(argv, { timeoutMs: REPORT_TIMEOUT_MS, signal });
    return exitCode === 0 || exitCode === 127 ? stdout : `${stdout}\n${argv[0]} exited with ${exitCode}: ${stderr}`;
  };
  const reports = await Promise.all(
    commands.map(async ([path, argv]) => [path, lastLines(await run(argv).catch(messageOf))] as const),
  );
  return new Map(reports.filter(([, text]) => text.trim() !== ""));
}

/** Keeps the end of a text in whole lines, since part of a line could be part of a secret. */
function lastLines(text: string): string {
  return text.length > MOST_CHARACTERS ? text.slice(-MOST_CHARACTERS).replace(/^.*\n?/, "") : text;
}

async function recentRecords(host: ReadHost): Promise<JournalRecord[]> {
  const numbers = (await segmentNumbers(host)).sort((a, b) => a - b).slice(-NEWEST_SEGMENTS);
  return (await Promise.all(numbers.map((number) => readSegment(host, number)))).flatMap(({ records }) => records);
}

/** Join tokens and certificate keys pass between tasks as outputs. */
function secretsOfRecord(record: JournalRecord): readonly string[] {
  if (record.type === "done") return Object.values(record.outputs).filter((value) => value.length >= 16);
  return record.type === "entry" ? [...(record.entry?.secrets ?? []), ...(record.previous?.secrets ?? [])] : [];
}

/** Copies only the fields that are named here, as records hold whole steps and the files that they replaced. */
function outlineOf(record: JournalRecord): object {
  const { task, type } = record;
  switch (record.type) {
    case "begin":
      return { task, type, run: record.run, at: record.at };
    case "epoch":
      return { task, type, epoch: record.epoch };
    case "intent":
      return { task, type, index: record.index, ...pick(record.change, "step", "summary") };
    case "saved":
      return { task, type, path: record.file.path, was: record.file.was };
    case "entry":
      return { task, type, id: record.id, owned: record.entry !== undefined, verified: record.entry?.verified };
    case "restart-due":
      return { task, type, unit: record.restart.unit, step: record.restart.step };
    case "membership":
      return { task, type, membership: record.membership };
    case "debt":
      return { task, type, ...pick(record.debt, "revision", "run", "owed") };
    case "end":
      return { task, type, ...pick(record.result, "failure") };
    default:
      return { task, type, ...pick(record, "index", "unit") };
  }
}

function outlineOfLedger(ledger: Ledger): object {
  const { epoch, membership, restarts, reloadDue, unconfirmed } = ledger;
  const entries = ledger.entries().map(({ id, verified, files }) => {
    return { id, verified, files: files.map(({ path, was }) => ({ path, was })) };
  });
  return { epoch: String(epoch), membership, restarts, reloadDue, unconfirmed, entries };
}

function pick(value: unknown, ...keys: string[]): object {
  return Object.fromEntries(Object.entries(value ?? {}).filter(([key]) => keys.includes(key)));
}
