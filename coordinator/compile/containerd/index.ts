export { containerdArtifacts, containerdRelease, defaultContainerdVersion, keptReleases } from "./install.ts";
export { managesContainerd, pullsImages } from "./scope.ts";
export { containerdSteps } from "./steps.ts";
