import { digestOf } from "../../shared/blobs/digest.ts";
import type { Edit, FileBody, FileWriter, WriteOptions } from "../host/host.ts";
import type { Ledger } from "../state/ledger.ts";
import type { SavedFile, TaskEvent } from "../state/records.ts";
import { contentOf, type Restorer, realParentPath, restoreFile, saveFile } from "../state/saved-files.ts";

/** The part of a running task that writes need. */
interface Task extends Restorer {
  readonly ledger: Ledger;
  record(event: TaskEvent): void;
  sync(): Promise<void>;
}

/** Says what kkctl is about to leave at a path. */
type Describe = (saved: SavedFile) => Promise<Pick<SavedFile, "written" | "block">>;

const UNIT_FOLDERS = /^\/(etc|run|lib|usr\/lib|usr\/local\/lib)\/systemd\/system\//;

/** A file writer that journals what is at a path before changing it. */
export class TrackedFiles implements FileWriter {
  readonly #task: Task;
  readonly #owner: string | undefined;

  constructor(task: Task, owner: string | undefined) {
    this.#task = task;
    this.#owner = owner;
  }

  async write(path: string, body: FileBody, options?: WriteOptions): Promise<void> {
    const real = await this.#task.host.realPath(path);
    const written = typeof body === "string" || body instanceof Uint8Array ? digestOf(body) : options?.digest;
    await this.#save(real, path, async (saved) => ({
      // Writing what is there only saves it, for a program that is about to change it.
      written: saved.was === "file" && saved.digest === written && !options ? undefined : written,
    }));
    await this.#task.host.write(real, body, options);
  }

  async edit(path: string, edit: Edit, block?: string): Promise<void> {
    const real = await this.#task.host.realPath(path);
    await this.#save(real, path, async (saved) => ({
      written: digestOf(edit(saved.was === "file" ? await contentOf(this.#task, saved) : undefined)),
      block,
    }));
    await this.#task.host.edit(real, edit);
  }

  async remove(path: string): Promise<void> {
    await this.#save(await realParentPath(this.#task.host, path), path);
    await this.#task.host.remove(path);
  }

  async symlink(destination: string, path: string, uid?: number): Promise<void> {
    await this.#save(await realParentPath(this.#task.host, path), path);
    await this.#task.host.symlink(destination, path, uid);
  }

  async restoreExcept(paths: readonly string[]): Promise<void> {
    const task = this.#task;
    const entry = this.#owner === undefined ? undefined : task.ledger.get(this.#owner);
    if (!entry) return;
    const spellings = paths.flatMap((path) => [task.host.realPath(path), realParentPath(task.host, path)]);
    const kept = new Set(await Promise.all(spellings));
    const leaving = entry.files.filter(({ path }) => !kept.has(path));
    if (leaving.length === 0) return;
    for (const saved of leaving.toReversed()) await restoreFile(task, this, saved);
    task.record({
      type: "entry",
      id: entry.id,
      entry: { ...entry, files: entry.files.filter(({ path }) => kept.has(path)) },
    });
  }

  async #save(real: string, asWritten: string, describe: Describe = async () => ({ written: "" })): Promise<void> {
    const task = this.#task;
    // A revert is not reverted in turn, and must not need room for more copies.
    if (!task.reverting) {
      const entry = this.#owner === undefined ? undefined : task.ledger.get(this.#owner);
      const saved = await saveFile(task, task.ledger, real);
      const keeper = entry?.files.some(({ path }) => path === real) ? { writer: entry.id } : { owner: entry?.id };
      task.record({ type: "saved", file: { ...saved, ...(await describe(saved)) }, ...keeper });
    }
    const isUnit = UNIT_FOLDERS.test(real) || UNIT_FOLDERS.test(asWritten);
    if (isUnit && !task.host.confined && !task.ledger.reloadDue) task.record({ type: "reload", due: true });
    await task.sync();
  }
}
