import type { Addon, RemoveAddons } from "../../../shared/gen/kkctl/v1/addon_steps_pb.ts";
import type { Action } from "../resource.ts";

/** Loads an action on first use, since only a control plane needs these. */
function onDemand<Spec>(load: () => Promise<Action<Spec>>): Action<Spec> {
  return {
    guard: async (spec, context) => (await load()).guard(spec, context),
    run: async (spec, context) => (await load()).run(spec, context),
  };
}

/** The action that installs or upgrades an add-on. */
export const addon: Action<Addon> = onDemand(() => import("./install.ts"));

/** The action that removes the add-ons which have left the plan. */
export const removeAddons: Action<RemoveAddons> = onDemand(() => import("./removal.ts"));
