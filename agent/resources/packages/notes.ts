import type { Host } from "../../host/host.ts";

const NOTES_FILE = "/var/lib/kkctl/packages.json";

/** What the package manager does not remember. A step's list changes over time, so its first state cannot tell. */
export interface Notes {
  /** The packages that were absent until kkctl installed them, by the name that was asked for. */
  readonly installed: Readonly<Record<string, string>>;
  /** Holds that an installation may have lifted. They are noted first, so that a crash does not lose them. */
  readonly holds: readonly string[];
  /** Units that an installation may have started, and that have yet to be turned off. */
  readonly idle?: readonly string[];
}

export async function readNotes(host: Host): Promise<Notes> {
  const text = await host.readText(NOTES_FILE);
  return text === undefined ? { installed: {}, holds: [] } : (JSON.parse(text) as Notes);
}

export async function writeNotes(host: Host, notes: Notes): Promise<void> {
  if (notes.holds.length === 0 && !notes.idle?.length && Object.keys(notes.installed).length === 0)
    await host.remove(NOTES_FILE);
  else await host.write(NOTES_FILE, `${JSON.stringify(notes)}\n`, { mode: 0o600 });
}
