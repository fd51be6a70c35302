import type { Command } from "commander";
import { registerContext, registerCredentials, registerState } from "./access.ts";
import { registerAgent } from "./agent.ts";
import { registerApply, registerDiff, registerRollback } from "./apply.ts";
import { registerBundle } from "./bundle.ts";
import { registerKubeconfig, registerReset } from "./cluster.ts";
import { registerCompletion } from "./completion.ts";
import { registerCoordinator } from "./coordinator.ts";
import { registerImages } from "./images.ts";
import { registerCerts, registerEtcd } from "./maintenance.ts";
import { registerSupportBundle, registerUi } from "./operator.ts";
import { registerImport, registerInit, registerRender, registerValidate } from "./plan.ts";
import { registerRuns } from "./runs.ts";
import { registerStatus } from "./status.ts";

/** In the order of `kkctl --help`. */
export const commands: readonly ((program: Command) => void)[] = [
  // Plans
  registerInit,
  registerValidate,
  registerRender,
  registerDiff,
  registerApply,
  registerImport,
  // Fleet
  registerStatus,
  registerRuns,
  registerRollback,
  registerUi,
  registerSupportBundle,
  // Images and bundles
  registerImages,
  registerBundle,
  // Cluster
  registerKubeconfig,
  registerCerts,
  registerEtcd,
  registerReset,
  // Administration
  registerAgent,
  registerCoordinator,
  registerContext,
  registerCredentials,
  registerState,
  registerCompletion,
];
