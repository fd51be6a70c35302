import { execa } from "execa";
import type { OsDistribution } from "../../plan/schema/bundle.ts";
import type { Measured } from "../../shared/blobs/digest.ts";
import { KkError } from "../../shared/errors.ts";
import type { Arch } from "../../shared/values/arch.ts";

export interface WantedPackage {
  readonly name: string;
  readonly version: string;
}

/** The packages of one distribution and architecture. Keyring paths are absolute by now. */
export interface PackageJob {
  readonly distribution: OsDistribution;
  readonly arch: Arch;
  readonly packages: readonly WantedPackage[];
  /** An empty folder for the package manager's state, so that the machine's own is not touched. */
  readonly scratch: string;
  /** Proxy variables. */
  readonly env: Readonly<Record<string, string>>;
  readonly signal: AbortSignal;
  /** `download` and `store` put content in the cache. */
  download(url: URL, file: Measured): Promise<void>;
  store(content: AsyncIterable<Uint8Array> | Iterable<Uint8Array>): Promise<Measured>;
}

/** A repository's files, by their paths in it. */
export type RepositoryFiles = Map<string, Measured>;

const LINES_QUOTED = 12;

export function describeJob({ distribution, arch }: PackageJob): string {
  return `${distribution.os} ${distribution.version} on ${arch}`;
}

/** Runs a package manager's program and gives its output. A failure is thrown with the last lines of that output. */
export async function runTool(
  job: PackageJob,
  argv: readonly string[],
  env: Record<string, string> = {},
): Promise<string> {
  const [program = "", ...args] = argv;
  const options = { env: { ...job.env, ...env, LC_ALL: "C" }, cancelSignal: job.signal, cwd: job.scratch };
  const result = await execa(program, args, { ...options, reject: false, stdin: "ignore" });
  job.signal.throwIfAborted();
  if (!result.failed) return result.stdout;
  if (result.code === "ENOENT") {
    throw new KkError({
      code: "no-package-manager",
      message: `gathering packages for ${describeJob(job)} needs ${program} on this machine`,
      remedy: `Install ${program} here, or run the export on a machine or in a container that has it.`,
    });
  }
  const output = `${result.stdout}\n${result.stderr}`.trim().split("\n").slice(-LINES_QUOTED).join("\n");
  if (output.includes("No space left on device")) {
    throw new KkError({
      code: "disk-full",
      message: `the local disk that holds ${job.scratch} is full`,
      remedy: "Free some space there and try again.",
    });
  }
  throw new KkError({
    code: "package-unavailable",
    message: `${program} could not gather the packages for ${describeJob(job)}:\n${output.replace(/\/\/[^/\s@]+@/g, "//")}`,
    remedy: "Check the package names, and the distribution's repositories and keyrings under bundle.distributions.",
  });
}
