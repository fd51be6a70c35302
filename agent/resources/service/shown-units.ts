const FRESH_MS = 3000;

/** What `systemctl show` said of each unit. Starting it costs more than all the rest of a look at a node. */
export interface ShownUnits {
  readonly units: ReadonlyMap<string, string>;
  /** By `performance.now()`. */
  readonly at: number;
}

export function ifFresh(shown: ShownUnits | undefined): ReadonlyMap<string, string> | undefined {
  return shown && performance.now() - shown.at < FRESH_MS ? shown.units : undefined;
}
