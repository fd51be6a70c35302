import { type FileHandle, open, readFile } from "node:fs/promises";
import { dirname } from "node:path";
import pLimit, { type LimitFunction } from "p-limit";
import { memoised } from "../../shared/collections.ts";
import { type Mount, parseMounts } from "./mounts.ts";

// A system call on a hung mount cannot be cancelled, and keeps one of libuv's few threads until the mount answers.
// So each mount that could hang gets one call at a time, and none while a call is overdue. All such mounts together
// leave some threads free for the journal and for the node's own disk. Any other call may meet a mount that came after
// the table of mounts was read, so only a few of those start on one reading.

const ANSWER_MS = 10_000;
/** The time limit for a call that moves or syncs data, which a slow disk may rightly take long over. */
export const TRANSFER_MS = 120_000;
const POOL_THREADS = Number(process.env.UV_THREADPOOL_SIZE) || 4;
const UNBOUNDED_THREADS = Math.ceil(POOL_THREADS / 4);
/** One more thread is left over, to read the table when all the others wait. */
const MOST_THREADS = Math.max(1, POOL_THREADS - UNBOUNDED_THREADS - 1);
const MOUNT_TABLE_MS = 100;
const IN_MEMORY = new Set(["proc", "sysfs", "tmpfs", "devtmpfs", "ramfs", "cgroup", "cgroup2"]);

// The thread pool belongs to the process, so this state is shared by all of its hosts. The keys are device numbers.
const threads = pLimit(MOST_THREADS);
const starts = pLimit(UNBOUNDED_THREADS);
const queues = new Map<string, LimitFunction>();
const hungMounts = new Map<string, HungMount>();
const exemptDevices = new Set<string>();
let overdueCalls = 0;
let table: { readonly readAt: number; readonly byPath: Promise<ReadonlyMap<string, Mount>> } | undefined;

/** The error of a call that a mount did not answer in time, or that was not made because of such a call. */
export class HungMount extends Error {
  readonly mountPoint: string;
  /** Resolves once the overdue call has returned. */
  readonly answered: Promise<void>;

  constructor(message: string, mountPoint: string, answered: Promise<void>) {
    super(message);
    this.mountPoint = mountPoint;
    this.answered = answered;
  }
}

/** Makes the system calls of one operation on one path, and bounds the wait for each. */
export class FileCalls {
  readonly #path: string;
  readonly #overdue: Set<Promise<void>>;

  /** `path` is the real path on the machine, which tells the mount. */
  constructor(path: string, overdue = new Set<Promise<void>>()) {
    this.#path = path;
    this.#overdue = overdue;
  }

  /** Gives the calls of the same operation on another path. */
  at(path: string): FileCalls {
    return new FileCalls(path, this.#overdue);
  }

  /** Makes a call of `node:fs`, or throws HungMount. The call must not come back here, as it holds the mount's turn. */
  async run<Result>(call: () => Promise<Result>, limitMs: number = ANSWER_MS): Promise<Result> {
    const started = await starts(async () => {
      const mount = await mountOf(this.#path);
      if (mayHang(mount)) return { mount };
      const result = call();
      // A slow call gives up its turn once the next one is sure to read the table anew.
      return { result, isSettled: await settlesWithin(result, MOUNT_TABLE_MS) };
    });
    if (!started.mount) return started.isSettled ? started.result : this.#unlessNewlyMounted(started.result, limitMs);
    const { mount } = started;
    const inTurn = memoised(queues, mount.device, () => pLimit(1));
    return inTurn(() =>
      threads(async () => {
        refuseWhileHung(mount);
        const result = call();
        return (await settlesWithin(result, limitMs)) ? result : this.#giveUp(mount, result);
      }),
    );
  }

  /** Opens a file, which the caller gives back to `close`. */
  async open(location: string, flags: string | number, mode?: number): Promise<FileHandle> {
    let opening: Promise<FileHandle> | undefined;
    try {
      return await this.run(() => {
        opening = open(location, flags, mode);
        return opening;
      });
    } catch (caught) {
      // An overdue call may still succeed.
      opening?.then((file) => this.close(file)).catch(() => {});
      throw caught;
    }
  }

  /**
   * Closes a file, now or once that is safe. An overdue call may name the descriptor in its path, and must never
   * find another file under the same number.
   */
  async close(file: FileHandle): Promise<void> {
    const after = (wait: Promise<unknown>): void => void wait.then(() => this.close(file)).catch(() => {});
    if (this.#overdue.size > 0) return after(Promise.all(this.#overdue));
    try {
      await this.run(() => file.close());
    } catch (caught) {
      if (!(caught instanceof HungMount)) throw caught;
      after(caught.answered);
    }
  }

  /** Keeps a file open for as long as `use` takes. */
  async withFile<Result>(
    location: string,
    flags: string | number,
    use: (file: FileHandle) => Promise<Result>,
  ): Promise<Result> {
    const file = await this.open(location, flags, 0o600);
    try {
      return await use(file);
    } finally {
      await this.close(file);
    }
  }

  /** The call may have met a mount that came after the table was read, so a slow one has it read again. */
  async #unlessNewlyMounted<Result>(result: Promise<Result>, limitMs: number): Promise<Result> {
    if (await settlesWithin(result, limitMs)) return result;
    const mount = await mountOf(this.#path);
    return mayHang(mount) ? this.#giveUp(mount, result) : result;
  }

  #giveUp(mount: Mount, result: Promise<unknown>): never {
    const answered = Promise.allSettled([result]).then(() => {
      this.#overdue.delete(answered);
      hungMounts.delete(mount.device);
      countOverdue(-1);
    });
    const hung = new HungMount(`the file system at ${mount.path} does not answer`, mount.path, answered);
    this.#overdue.add(answered);
    hungMounts.set(mount.device, hung);
    countOverdue(1);
    throw hung;
  }
}

/** Lifts the bounds from the mount that has the journal, since a record that was given up on could still be written. */
export async function exemptMountOf(path: string): Promise<void> {
  const mount = await mountOf(path);
  if (mount) exemptDevices.add(mount.device);
}

/** Whether a thread is in a call that may never return. `process.exit` would wait for that thread. */
export function isWaitingForMount(): boolean {
  return overdueCalls > 0 || threads.activeCount > 0;
}

function mayHang(mount: Mount | undefined): mount is Mount {
  return mount !== undefined && mount.path !== "/" && !IN_MEMORY.has(mount.type) && !exemptDevices.has(mount.device);
}

function refuseWhileHung({ device }: Mount): void {
  const own = hungMounts.get(device);
  if (own) throw own;
  const others = [...hungMounts.values()];
  if (!others[0] || overdueCalls < MOST_THREADS) return;
  const paths = others.map(({ mountPoint }) => mountPoint).join(", ");
  const message = `the agent has no thread to spare while the file systems at ${paths} do not answer`;
  throw new HungMount(message, others[0].mountPoint, others[0].answered);
}

function countOverdue(change: 1 | -1): void {
  overdueCalls += change;
  threads.concurrency = Math.max(1, MOST_THREADS - overdueCalls);
}

function settlesWithin(work: Promise<unknown>, limitMs: number): Promise<boolean> {
  return new Promise((resolve) => {
    // setImmediate lets a result that is already there come first, as after a pause of the whole process.
    const timer = setTimeout(() => setImmediate(resolve, false), limitMs);
    const settled = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(settled, settled);
  });
}

/** Finds a path's mount in the kernel's table, which can be read without asking any file system. */
async function mountOf(path: string): Promise<Mount | undefined> {
  if (!table || performance.now() - table.readAt >= MOUNT_TABLE_MS) {
    const text = readFile("/proc/self/mountinfo", "utf8").catch(() => "");
    const byPath = text.then((lines) => new Map(parseMounts(lines).map((mount) => [mount.path, mount])));
    table = { readAt: performance.now(), byPath };
  }
  const mounts = await table.byPath;
  let folder = path;
  while (!mounts.has(folder) && folder !== dirname(folder)) folder = dirname(folder);
  return mounts.get(folder);
}
