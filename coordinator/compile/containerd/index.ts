export { namedReleaseProblems, runtimeProblems } from "./checks.ts";
export { crictlArtifacts, crictlSteps, isCrictlStep, keptCrictl } from "./crictl.ts";
export { containerdArtifacts, containerdRelease, defaultContainerdVersion, keptReleases } from "./install.ts";
export { pullsImages } from "./scope.ts";
export { containerdSteps } from "./steps.ts";
