export { helmArtifact, usesHelm } from "../compile/addons/helm.ts";
export { needsRendering } from "../compile/addons/images.ts";
export { plannedAddons, type ResolvedAddons, urlKey, warningsIn } from "../compile/addons/planned.ts";
export { localHelmArtifact } from "./render.ts";
export { obtainArtifact, resolveAddons } from "./resolve.ts";
