export { containerdArtifacts, containerdRelease, defaultContainerdVersion } from "./install.ts";
export { managesContainerd, pullsImages } from "./scope.ts";
export { containerdSteps } from "./steps.ts";
