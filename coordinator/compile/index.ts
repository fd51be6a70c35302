export type { Artifact } from "./artifact.ts";
export { freshHost, planArtifacts } from "./fresh-host.ts";
export { type ExplainedHost, type Explanation, explainPull } from "./images/explain.ts";
export { planImages } from "./images/index.ts";
export { renderNode } from "./render.ts";
