import type { Command } from "commander";
import { registerCoordinator } from "./coordinator.ts";

/** In the order of `kkctl --help`. */
export const commands: readonly ((program: Command) => void)[] = [
  // Plans
  // Fleet
  // Images and bundles
  // Cluster
  // Administration
  registerCoordinator,
];
