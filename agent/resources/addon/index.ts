import type { Addon, RemoveAddons } from "../../../shared/gen/kkctl/v1/addon_steps_pb.ts";
import type { Action } from "../resource.ts";

/** Only a control plane loads these. */
function onDemand<Spec>(load: () => Promise<Action<Spec>>): Action<Spec> {
  return {
    guard: async (spec, context) => (await load()).guard(spec, context),
    run: async (spec, context) => (await load()).run(spec, context),
  };
}

export const addon: Action<Addon> = onDemand(() => import("./install.ts"));
export const removeAddons: Action<RemoveAddons> = onDemand(() => import("./removal.ts"));
