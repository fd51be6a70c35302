export { holdEmbedded, stopEmbedded } from "./launch.ts";
export { embeddedCa, replaceEmbedded } from "./replace.ts";
