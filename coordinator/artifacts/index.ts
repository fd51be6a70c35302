export { createArtifactSource } from "./source.ts";
