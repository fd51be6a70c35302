import type { Package } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { ActContext, ReadContext } from "../resource.ts";

export interface Installed {
  /** The package that is there, which for a virtual name is the one that provides it. */
  readonly name: string;
  readonly version: string;
  /** It is what was asked for, in the version asked for. */
  readonly satisfies: boolean;
}

export interface PackageContext extends Pick<ActContext, "host" | "signal" | "log"> {
  readonly lockWaitMs: number;
  /** The folder of a repository to install from, in place of the node's own. */
  readonly repository?: string;
}

export interface PackageManager {
  /** By the name that was asked for. Those that are not there are left out. */
  query(wanted: readonly Package[], context: ReadContext): Promise<Record<string, Installed>>;
  install(wanted: readonly Package[], context: PackageContext): Promise<void>;
  /** Fails, and removes nothing, if another package needs one of them. */
  remove(names: readonly string[], context: PackageContext): Promise<void>;
  /** Absent where an installation cannot lift a hold. */
  readonly holds?: {
    list(context: ReadContext): Promise<string[]>;
    restore(names: readonly string[], context: PackageContext): Promise<void>;
  };
}
