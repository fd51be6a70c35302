import type { NetworkPlugin } from "../../core/addon.ts";
import { ROUTED } from "./chart.ts";
import { takesNoAddonSettings } from "./checks.ts";

/** `plugin: none`, for an operator who installs a plugin. Plugins that are no add-on start from this one. */
export const noNetwork: NetworkPlugin = {
  setUpBy: "operator",
  makesNodesReady: false,
  hasStaticRoutes: false,
  interfaces: [],
  leftovers: {},
  checks: [takesNoAddonSettings],
  planned: () => [],
  tunnelPort: () => undefined,
  carrier: () => ROUTED,
  takesNodeSubnets: () => false,
  changeRefusals: () => [],
};
