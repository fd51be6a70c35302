export { embeddedLog, hasEmbedded } from "./folder.ts";
export { holdEmbedded, stopEmbedded } from "./launch.ts";
export { natsArtifact } from "./nats-artifact.ts";
export { natsServerOnPath } from "./nats-binary.ts";
export { embeddedCa, replaceEmbedded } from "./replace.ts";
