export { holdEmbedded, stopEmbedded } from "./launch.ts";
