export type { Converted, Note } from "./draft.ts";
export { importFiles, loadFiles, validateImport } from "./load.ts";
export type { Surroundings } from "./surroundings.ts";
export { formatNote, writePlan } from "./write.ts";
