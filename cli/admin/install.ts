import { withCoordinator } from "../connect/index.ts";
import { ensureAgents } from "../install/index.ts";
import { note } from "../output/format.ts";
import { readPlan } from "../plan/index.ts";

export interface InstallFlags {
  readonly context?: string;
}

export async function install(path: string, flags: InstallFlags): Promise<void> {
  const loaded = await readPlan(path, { needs: ["ssh"] });
  const { size } = await withCoordinator(flags, (client) => ensureAgents(client, loaded, { note }));
  note(`Every node has its agent (${size}). \`kkctl diff\` now shows all that differs.`);
}
