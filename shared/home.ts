import { homedir } from "node:os";
import { join, resolve } from "node:path";

/** Where kkctl keeps its state on the operator's machine. */
export function kkctlHome(): string {
  return resolve(process.env.KKCTL_HOME || join(homedir(), ".local/state/kkctl"));
}

/** The blob store that kkctl and its embedded coordinator share, so that nothing is downloaded or kept twice. */
export function blobFolder(home: string): string {
  return join(home, "cache");
}
