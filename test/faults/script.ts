import { createHash } from "node:crypto";

const KINDS = ["cli", "coordinator", "agent", "nats", "power", "partition"] as const;

/** Gives whole numbers below a limit, the same ones for the same seed. */
export function drawsOf(seed: number) {
  let draws = 0;
  return (limit: number) => createHash("sha256").update(`${seed} ${draws++}`).digest().readUInt32BE() % limit;
}

/** All that a seed decides. Timing between processes is the machine's, so a replay is close and not exact. */
export function scriptOf(seed: number, nodes: number) {
  const below = drawsOf(seed);
  const fault = (kind) => ({ kind, victim: below(6), afterMs: below(150), lastsMs: below(1500) });
  // Any six seeds in a row have every kind.
  const first = seed % KINDS.length;
  const second = (first + 1 + below(KINDS.length - 1)) % KINDS.length;
  const failsOn = below(3) === 0 ? below(nodes) : undefined;
  return {
    /** The node whose check rejects this revision, so that the faults can hit a rollback too. */
    failsOn,
    /** How many times a task or the run changes state before the faults strike. */
    point: 1 + below(failsOn === undefined ? 2 + 3 * nodes : 5 + 2 * nodes + 3 * failsOn),
    faults: below(3) === 0 ? [fault(KINDS[first]), fault(KINDS[second])] : [fault(KINDS[first])],
  };
}

/** `7`, `1-200` or `3,8`. */
export function seedsOf(text: string): number[] {
  return text.split(",").flatMap((part) => {
    const [, first, last = first] = /^(\d+)(?:-(\d+))?$/.exec(part) ?? [];
    if (!first) throw new Error(`SEEDS=${text} is not a seed, a range such as 1-200, or a list of them`);
    return Array.from({ length: last - first + 1 }, (_, index) => Number(first) + index);
  });
}
