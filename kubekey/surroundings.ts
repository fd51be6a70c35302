import type { ListFolder } from "./registries.ts";

/** What KubeKey took from the machine that it ran on. */
export interface Surroundings {
  /** The variable KKZONE. */
  readonly zone?: string;
  /** Whether this machine runs a distribution, and so knows its package repositories. */
  readonly runs?: (distribution: { os: string; version: string }) => boolean;
  readonly listFolder: ListFolder;
}
