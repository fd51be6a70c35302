import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import manifest from "../package.json" with { type: "json" };

export const PRODUCT_VERSION: string = manifest.version;

export const JOIN_PORT = 7439;
export const COORDINATOR_PORT = 7440;
export const AGENT_PORT = 7441;
export const PEER_PORT = 7442;

/** Marks the routes that kkctl makes. No routing daemon has this protocol number. */
export const ROUTE_PROTOCOL = 107;

/** An etcd that runs apart from the control planes: its unit, and the folder of its certificates and records. */
export const ETCD_UNIT = "kkctl-etcd.service";
export const ETCD_FOLDER = "/etc/kkctl-etcd";
export const ETCD_BOOTSTRAP = `${ETCD_FOLDER}/bootstrap.env`;

/** Where kkctl keeps its state on the operator's machine. */
export function kkctlHome(): string {
  return resolve(process.env.KKCTL_HOME || join(homedir(), ".local/state/kkctl"));
}

/** The blob store that kkctl and its embedded coordinator share, so that nothing is downloaded or kept twice. */
export function blobFolder(home: string): string {
  return join(home, "cache");
}

/** A file that ships with kkctl, by its path from the package's root, which is just above both shared/ and dist/. */
export function packageFile(path: string): string {
  return fileURLToPath(new URL(`../${path}`, import.meta.url));
}

/** The fewest characters in the passphrase of a backup. */
export const SHORTEST_PASSPHRASE = 12;
