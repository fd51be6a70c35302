import { createReadStream } from "node:fs";
import { chown, mkdir, mkdtemp, readdir, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Content } from "../shared/blobs/digest.ts";

export interface SandboxJob {
  readonly name: string;
  readonly program: Content;
  /** Files by name. They are put in the program's working folder, and are all that it is given. */
  readonly files?: Readonly<Record<string, Content | string>>;
  readonly args: readonly string[];
  readonly timeoutMs: number;
  readonly signal?: AbortSignal;
  /** Where to work in place of the temporary folder, from which some machines let nothing run. */
  readonly scratch?: string;
}

export interface SandboxResult {
  readonly stdout: string;
  /** Set if the program failed: its error output, or else how it ended. */
  readonly failure?: string;
}

interface Isolation {
  readonly namespaces: boolean;
  readonly otherUser: boolean;
}

/** systemd leaves this id unused, so no other process can read what the program is given. */
const UNUSED_ID = 65_533;
const PATH = "/usr/sbin:/usr/bin:/sbin:/bin";
const NAMESPACES = ["--map-root-user", "--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child"];
/**
 * A script that makes a root of the job's files and the system's libraries. In the second user namespace the program
 * has no capability with which to leave that root. kubeadm insists on reading the routes, so it gets an empty table.
 */
const ENTER = `set -e
mount -t tmpfs -o size=512m tmpfs root
mkdir -p root/tmp root/proc/net
cp -R work root/
head -n 1 /proc/net/route >root/proc/net/route
: >root/proc/net/ipv6_route
for folder in /lib /lib64 /usr/lib /usr/lib64; do
  [ ! -d $folder ] || { mkdir -p root$folder && mount --rbind $folder root$folder; }
done
HOME=/work exec unshare --user --root=root --wd=/work "$@"`;

let strongest: Promise<Isolation> | undefined;

/**
 * Runs a downloaded program in the strongest isolation that this machine allows, so that it cannot reach the CA's key
 * or anything else of this user's.
 */
export async function runSandboxed(job: SandboxJob): Promise<SandboxResult> {
  strongest ??= findIsolation();
  return run(job, await strongest);
}

async function findIsolation(): Promise<Isolation> {
  const otherUser = process.getuid?.() === 0;
  for (const namespaces of [true, false]) {
    if (namespaces ? process.platform !== "linux" : !otherUser) continue;
    const trial = { name: "true", program: trueProgram(), args: [], timeoutMs: 30_000 };
    const outcome = await run(trial, { namespaces, otherUser }).catch(() => undefined);
    if (outcome && outcome.failure === undefined) return { namespaces, otherUser };
  }
  return { namespaces: false, otherUser: false };
}

async function* trueProgram(): AsyncIterable<Uint8Array> {
  yield* createReadStream("/usr/bin/true");
}

async function run(job: SandboxJob, { namespaces, otherUser }: Isolation): Promise<SandboxResult> {
  const { name, program, files = {}, args, timeoutMs, signal } = job;
  // Another user could not enter this one's own folders.
  const parent = (!otherUser && job.scratch) || tmpdir();
  await mkdir(parent, { recursive: true, mode: 0o700 });
  const folder = await mkdtemp(join(parent, `kkctl-${name}-`));
  const work = join(folder, "work");
  try {
    await Promise.all([work, join(folder, "root")].map((path) => mkdir(path)));
    await writeFile(join(work, name), program, { mode: 0o700 });
    for (const [file, content] of Object.entries(files)) await writeFile(join(work, file), content, { mode: 0o600 });
    for (const path of otherUser ? [...(await readdir(folder, { recursive: true })), "."] : []) {
      await chown(join(folder, path), UNUSED_ID, UNUSED_ID);
    }
    const [file, words] = namespaces
      ? ["unshare", [...NAMESPACES, "sh", "-c", ENTER, "sh", `./${name}`]]
      : [`./${name}`, []];
    const { execa } = await import("execa"); // slow to load, and most plans have no chart
    const { failed, stdout, stderr, shortMessage } = await execa(file, [...words, ...args], {
      ...(otherUser && { uid: UNUSED_ID, gid: UNUSED_ID }),
      cwd: namespaces ? folder : work,
      // A home of its own keeps the program from this user's kubeconfig and plugins.
      env: { HOME: work, PATH },
      extendEnv: false,
      stdin: "ignore",
      reject: false,
      killSignal: "SIGKILL",
      timeout: timeoutMs,
      cancelSignal: signal,
    });
    signal?.throwIfAborted();
    return {
      stdout,
      failure: failed ? stderr?.trim() || `${name}: ${shortMessage?.replace(/: (unshare|\.\/).*/s, "")}` : undefined,
    };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
