export { containerdArtifacts, containerdRelease, defaultContainerdVersion } from "./install.ts";
export { managesContainerd } from "./scope.ts";
export { containerdSteps } from "./steps.ts";
