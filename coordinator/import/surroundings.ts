import type { ListFolder } from "./registries.ts";

/** What KubeKey took from the machine that it ran on. */
export interface Surroundings {
  /** The variable KKZONE. */
  readonly zone?: string;
  readonly listFolder: ListFolder;
}
