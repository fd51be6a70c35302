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

type Register = (program: Command) => void;

function group(heading: string, ...members: Register[]): Register[] {
  return [(program): void => void program.commandsGroup(heading), ...members];
}

/** In the order of `kkctl --help`. */
export const commands: readonly Register[] = [
  ...group("Plans:", registerInit, registerValidate, registerRender, registerDiff, registerApply, registerImport),
  ...group("The fleet:", registerStatus, registerRuns, registerRollback, registerUi, registerSupportBundle),
  ...group("Images and bundles:", registerImages, registerBundle),
  ...group("The cluster:", registerKubeconfig, registerCerts, registerEtcd, registerReset),
  ...group("Administration:", registerAgent, registerCoordinator, registerContext, registerCredentials, registerState),
  ...group("Help:", registerCompletion, (program) => program.helpCommand(true)),
];
