import { type ConnectOptions, withCoordinator } from "../connect/index.ts";
import { type EnsureOptions, ensureAgents } from "../install/index.ts";
import { note } from "../output/format.ts";
import { readPlan } from "../plan/index.ts";

export type InstallFlags = ConnectOptions & EnsureOptions;

export async function install(path: string, flags: InstallFlags): Promise<void> {
  const loaded = await readPlan(path, { needs: ["ssh"] });
  const { size } = await withCoordinator(flags, (client) => ensureAgents(client, loaded, flags));
  if (size === loaded.plan.spec.nodes.length) {
    note(`Every node has its agent (${size}). \`kkctl diff\` now shows all that differs.`);
  } else note("The nodes that were chosen and that answer have their agents.");
}
