import { messageOf } from "../../shared/errors.ts";
import type { Host } from "../host/host.ts";

const UNITS = ["kk-agent", "containerd", "kubelet", "k3s", "k3s-agent", "etcd"];
const TIMEOUT_MS = 20_000;
const MOST_CHARACTERS = 4 * 1024 * 1024;

const STATE: Record<string, readonly string[]> = {
  "state/containerd-config.toml": ["containerd", "config", "dump"],
  "state/failed-units.txt": ["systemctl", "--failed", "--no-pager", "--plain"],
  "state/timers.txt": ["systemctl", "list-timers", "--all", "--no-pager"],
  "state/addresses.txt": ["ip", "address"],
  "state/routes.txt": ["ip", "route", "show", "table", "all"],
  "state/disks.txt": ["df", "--human-readable", "--local", "--print-type"],
};

/** What programs say of the node, by path in the bundle. One that is not installed, or has no log, gives nothing. */
export async function runReports(host: Host, logLines: number, signal: AbortSignal): Promise<Map<string, string>> {
  if (host.confined) return new Map();
  const journal = ["journalctl", "--quiet", "--no-pager", "--utc", "--output=short-iso", `--lines=${logLines}`];
  const commands = Object.entries({
    ...STATE,
    ...Object.fromEntries(UNITS.map((unit) => [`logs/${unit}.log`, [...journal, `--unit=${unit}.service`]])),
    "logs/kernel.log": [...journal, "--dmesg"],
  });
  const run = async (argv: readonly string[]): Promise<string> => {
    const { exitCode, stdout, stderr } = await host.tryRun(argv, { timeoutMs: TIMEOUT_MS, signal });
    return exitCode === 0 || exitCode === 127 ? stdout : `${stdout}\n${argv[0]} exited with ${exitCode}: ${stderr}`;
  };
  const reports = await Promise.all(
    commands.map(async ([path, argv]) => [path, lastLines(await run(argv).catch(messageOf))] as const),
  );
  return new Map(reports.filter(([, text]) => text.trim() !== ""));
}

/** Never part of a line, which could be part of a secret. */
function lastLines(text: string): string {
  return text.length > MOST_CHARACTERS ? text.slice(-MOST_CHARACTERS).replace(/^.*\n?/, "") : text;
}
