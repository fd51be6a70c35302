import { KkError } from "../../shared/errors.ts";
import { COMPONENTS } from "../../shared/kubeadm.ts";
import type { ReadContext } from "../host/host.ts";
import { commandFailed, signalGroup, startProgram } from "../host/programs.ts";
import { unitName, unitProperties } from "../system/systemd.ts";
import { bytesOf, createLineReader, type LogLine, type LogRange } from "./log-lines.ts";
import { textOf } from "./output.ts";

const JOURNALCTL = ["journalctl", "--quiet", "--no-pager"];
const UNIT = /^\w[\w:.@\\-]*$/;
const QUERY_TIMEOUT_MS = 60_000;
const MOST_ERROR_CHARACTERS = 4096;

/** A field of the journal's JSON is a list of bytes if it is not printable, and a list of values if it is repeated. */
type Field = string | number[] | (string | number[])[] | null | undefined;

/** Streams the journal of some units, or all of it. journalctl is killed when the caller stops reading. */
export async function* readJournal(
  units: readonly string[],
  { lastLines, sinceMs = 0, follow }: LogRange,
  context: ReadContext,
): AsyncIterable<LogLine[]> {
  const { signal } = context;
  const names = await Promise.all(units.map((unit) => resolveUnit(unit, context)));
  const argv = [
    ...[...JOURNALCTL, "--output=json", "--all"],
    ...names.map((name) => `--unit=${name}`),
    ...(lastLines === undefined ? [`--since=@${Math.floor(sinceMs / 1000)}`, "--no-tail"] : [`--lines=${lastLines}`]),
    ...(follow ? ["--follow"] : []),
  ];
  const child = await startProgram(argv, { signal });
  if (!child) {
    throw new KkError({ code: "host-unsupported", message: "the node has no journalctl", remedy: "Install it." });
  }
  let [stderr, running] = ["", true];
  child.stderr.on("data", (chunk: Buffer) => {
    stderr = (stderr + chunk.toString()).slice(-MOST_ERROR_CHARACTERS);
  });
  void child.exited.then(() => {
    running = false;
  });
  const kill = (): void => void (running && signalGroup(child.pid, "SIGKILL"));
  signal.addEventListener("abort", kill, { once: true });
  try {
    const linesIn = createLineReader();
    let unixMs = BigInt(Date.now());
    for await (const chunk of child.stdout) {
      const entries = linesIn(chunk).map((line) => {
        // The notice takes the time of the entry before it.
        const entry = parseEntry(line) ?? { unixMs, source: "kkctl", text: "[an entry that is too long is left out]" };
        unixMs = entry.unixMs;
        return entry;
      });
      if (entries.length > 0) yield entries;
    }
    const { exitCode } = await child.closed;
    signal.throwIfAborted();
    if (exitCode === 0) return;
    const { message } = commandFailed(argv, `exited with status ${exitCode}`, { stdout: "", stderr });
    throw new KkError({ code: "command-failed", message, remedy: "Mend what it reports, and try again." });
  } finally {
    kill();
  }
}

/** Gives the name under which a unit logs, which is not an alias. journalctl takes any name without a word. */
async function resolveUnit(unit: string, { host, signal }: ReadContext): Promise<string> {
  if (!UNIT.test(unit)) {
    const message = `${JSON.stringify(unit)} is not the name of a unit`;
    throw new KkError({ code: "usage", message, remedy: "Give a whole name. For several, repeat --unit." });
  }
  const name = unitName(unit);
  const property = await unitProperties(name, ["Id", "LoadState"], host, signal);
  if (!["", "not-found"].includes(property("LoadState"))) return property("Id");
  // A unit that has been removed, or was transient, still has its log.
  const argv = [...JOURNALCTL, `--unit=${name}`, "--lines=1"];
  if ((await host.tryRun(argv, { signal, timeoutMs: QUERY_TIMEOUT_MS })).stdout !== "") return name;
  throw new KkError({
    code: "not-found",
    message: `the node has no unit ${name}, and its journal has nothing from one`,
    remedy: [...COMPONENTS, "etcd"].includes(unit)
      ? `If it runs as a pod, use --pod ${unit}.`
      : "To list the units, run: kkctl exec NODE -- systemctl list-units --all",
  });
}

/** Gives nothing for a line that has been cut short. */
function parseEntry(line: string): LogLine | undefined {
  let fields: Record<string, Field>;
  try {
    fields = JSON.parse(bytesOf(line).toString());
  } catch {
    return undefined;
  }
  const pid = textIn(fields._PID ?? fields.SYSLOG_PID);
  return {
    unixMs: BigInt(textIn(fields.__REALTIME_TIMESTAMP)) / 1000n,
    source: (textIn(fields.SYSLOG_IDENTIFIER ?? fields._COMM) || "unknown") + (pid && `[${pid}]`),
    text: textIn(fields.MESSAGE),
  };
}

function textIn(field: Field): string {
  if (!Array.isArray(field)) return field ?? "";
  return isBytes(field) ? textOf(Buffer.from(field)) : field.map(textIn).join("\n");
}

function isBytes(list: readonly unknown[]): list is number[] {
  return typeof list[0] === "number";
}
