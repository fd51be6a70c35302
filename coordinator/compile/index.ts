export type { Artifact } from "./artifact.ts";
export { freshHost, planArtifacts } from "./fresh-host.ts";
export { renderNode } from "./render.ts";
