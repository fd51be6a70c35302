import type { Package } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Host } from "../../host/host.ts";
import type { Installed } from "./manager.ts";

const DPKG = "/var/lib/dpkg";
const USABLE_STATES = ["installed", "triggers-pending", "triggers-awaited"];

export interface DpkgEntry {
  readonly name: string;
  readonly arch: string;
  readonly version: string;
  readonly usable: boolean;
  readonly held: boolean;
  readonly provides: readonly string[];
}

/** Reads dpkg's database itself, because starting dpkg-query for each drift check costs several times as much. */
export async function readDpkgStatus(host: Host): Promise<DpkgEntry[]> {
  // A dpkg that is at work, or was interrupted, has its latest changes in numbered files.
  const pending = (await host.list(`${DPKG}/updates`)).filter((name) => /^\d+$/.test(name)).sort();
  const updates = await Promise.all(pending.map((name) => host.readText(`${DPKG}/updates/${name}`)));
  return parseDpkgStatus([await host.readText(`${DPKG}/status`), ...updates].join("\n\n"));
}

/** A later paragraph replaces an earlier one of the same package. */
export function parseDpkgStatus(text: string): DpkgEntry[] {
  const entries = new Map<string, DpkgEntry>();
  for (const paragraph of text.split("\n\n")) {
    const name = field(paragraph, "Package");
    if (!name) continue;
    const arch = field(paragraph, "Architecture");
    const [selection, flag, state = ""] = field(paragraph, "Status").split(" ");
    entries.set(`${name}:${arch}`, {
      name,
      arch,
      version: field(paragraph, "Version"),
      usable: flag === "ok" && USABLE_STATES.includes(state),
      held: selection === "hold",
      provides: field(paragraph, "Provides").match(/(?<=^|, )[^\s,]+/g) ?? [],
    });
  }
  return [...entries.values()];
}

function field(paragraph: string, name: string): string {
  const label = `${name}: `;
  const start = paragraph.startsWith(label) ? 0 : paragraph.indexOf(`\n${label}`) + 1;
  if (!paragraph.startsWith(label, start)) return "";
  const end = paragraph.indexOf("\n", start);
  return paragraph.slice(start + label.length, end < 0 ? undefined : end);
}

/** As apt writes it: with the architecture only if that is a foreign one. */
export function aptName(entry: DpkgEntry, entries: readonly DpkgEntry[]): string {
  const native = entries.find(({ name }) => name === "dpkg")?.arch;
  return ["", "all", native].includes(entry.arch) ? entry.name : `${entry.name}:${entry.arch}`;
}

export function findInstalled(wanted: Package, entries: readonly DpkgEntry[]): Installed | undefined {
  const usable = entries.filter((entry) => entry.usable);
  const real = usable.find(
    (entry) =>
      wanted.name.startsWith(entry.name) &&
      [aptName(entry, entries), `${entry.name}:${entry.arch}`].includes(wanted.name),
  );
  // A provider's version says nothing about the name that it provides.
  const found = real ?? (wanted.version ? undefined : usable.find(({ provides }) => provides.includes(wanted.name)));
  if (!found) return undefined;
  const satisfies = wanted.version === "" || wanted.version === found.version;
  return { name: aptName(found, entries), version: found.version, satisfies };
}
