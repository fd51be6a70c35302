export { containerdArtifacts, containerdRelease, defaultContainerdVersion, keptReleases } from "./install.ts";
export { pullsImages } from "./scope.ts";
export { containerdSteps } from "./steps.ts";
