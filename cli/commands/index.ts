import type { Command } from "commander";

/** In the order of `kkctl --help`. */
export const commands: readonly ((program: Command) => void)[] = [
  // Plans
  // Fleet
  // Images and bundles
  // Cluster
  // Administration
];
