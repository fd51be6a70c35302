import type { Plan } from "../../plan/plan.ts";
import { kubernetesOf } from "./spec.ts";

const USUAL_FOLDER = "/var/lib/kubelet";
const FOLDERS = ["pods", "plugins", "plugins_registry", "pod-resources", "checkpoints", "image_manager"];
const STATES = ["cpu_manager", "memory_manager", "dra_manager", "allocated_pods", "actuated_pods"];

/** What a reset removes. The kubelet's folder may be a whole disk, or a link to one, with other things on it. */
export function kubeletLeftovers(plan: Plan): string[] {
  const { dataDir } = kubernetesOf(plan).kubelet;
  const entries = [...FOLDERS, ...STATES.map((name) => `${name}_state`)].map((name) => `${dataDir}/${name}`);
  // It keeps its certificates in the usual folder wherever its data is.
  return [...entries, `${USUAL_FOLDER}/pki`, USUAL_FOLDER];
}
