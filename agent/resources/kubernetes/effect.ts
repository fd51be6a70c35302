import { KkError, problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { poll } from "../../../shared/poll.ts";
import { someOf } from "../../../shared/words.ts";
import type { Flags } from "../../system/kubernetes/formats.ts";
import type { ActContext, Difference } from "../resource.ts";

const STARTUP_MS = 60_000;
const POLL_MS = 250;

/** A setting that a running program has otherwise than planned. A side that lacks it is undefined. */
export interface Mismatch {
  readonly program: string;
  readonly setting: string;
  readonly running?: string;
  readonly planned?: string;
}

/** Something that is wrong, and what to do about it. */
export interface Finding {
  readonly message: string;
  readonly remedy: string;
}

/** How running programs compare with the plan. The ledger stores it, so its fields keep their names. */
export interface Effect {
  readonly mismatches: readonly Mismatch[];
  /** The blockers, which keep the plan from taking effect however often the programs restart. */
  readonly obstacles: readonly Finding[];
  /** What could not be found out, or may become a blocker. `passing` is set where waiting may help. */
  readonly doubts: readonly (Finding & { readonly passing?: boolean })[];
}

/** The comparison of programs that run as planned. */
export const NO_EFFECT: Effect = { mismatches: [], obstacles: [], doubts: [] };

/** Lists the flags that a running program has otherwise than planned. */
export function flagMismatches(program: string, running: Flags, planned: Flags): Mismatch[] {
  return Object.keys({ ...planned, ...running })
    .filter((name) => running[name] !== planned[name])
    .map((name) => ({ program, setting: `--${name}`, running: running[name], planned: planned[name] }));
}

/** Compares a program's version with the plan's, by the numbers alone: a vendor's build has a suffix of its own. */
export function versionMismatches(program: string, running: string | undefined, planned: string): Mismatch[] {
  const release = (text: string): string | undefined => /\d+\.\d+\.\d+/.exec(text)?.[0];
  return running && release(running) !== release(planned) ? [{ program, setting: "version", running, planned }] : [];
}

/** Describes one mismatch in a sentence. */
export function sentenceOf({ program, setting, running = "not set", planned = "not set" }: Mismatch): string {
  return `${setting} is ${running} in the running ${program}, and ${planned} in the plan`;
}

/** Turns the mismatches into a difference, or gives undefined if there are none. */
export function describeMismatches({ mismatches }: Effect): Difference | undefined {
  const programs = [...new Set(mismatches.map(({ program }) => program))];
  if (programs.length === 0) return undefined;
  const line = (sign: string, setting: string, value?: string): string =>
    value === undefined ? "" : `${sign} ${setting}: ${value}\n`;
  const diffs = programs.flatMap((name) => [
    `--- the running ${name}\n+++ the plan\n`,
    ...mismatches
      .filter(({ program }) => program === name)
      .map(({ setting, running, planned }) => line("-", setting, running) + line("+", setting, planned)),
  ]);
  const settings = someOf([...new Set(mismatches.map(({ setting }) => setting))]);
  return { summary: `make the running ${programs.join(" and ")} use the plan's ${settings}`, diff: diffs.join("") };
}

/** Turns the blockers into errors, and what is not known into warnings. */
export function problemsOf({ obstacles, doubts }: Effect): Problem[] {
  return [
    ...obstacles.map((blocker) => problem({ code: "not-in-effect", ...blocker })),
    ...doubts.map(({ message, remedy }) => problem({ code: "effect-in-doubt", message, remedy, warning: true })),
  ];
}

/** Throws if something keeps the plan from taking effect. */
export function refuseBlocked(effect: Effect): void {
  if (effect.obstacles.length > 0) throw new KkError(problemsOf({ ...effect, doubts: [] }));
}

/**
 * Gives programs that are starting time to answer, and throws unless they use the plan. What stays unknown is logged
 * and is no failure: the checks of health that follow say more about a program that is down.
 */
export async function verifyEffect(
  look: () => Promise<Effect>,
  explain: (mismatch: Mismatch) => Finding,
  { signal, log }: ActContext,
): Promise<void> {
  let effect = NO_EFFECT;
  for await (const _ of poll({ intervalMs: POLL_MS, timeoutMs: STARTUP_MS, signal })) {
    effect = await look();
    if (effect.obstacles.length > 0 || !effect.doubts.some(({ passing }) => passing)) break;
  }
  refuseBlocked(effect);
  refuseBlocked({ ...effect, obstacles: effect.mismatches.map(explain) });
  for (const { message } of effect.doubts) log(message);
}

/** Gives a command for a remedy, which takes a file out of use and keeps it. */
export function moveAside(path: string): string {
  const word = /^[\w./@:+-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
  return `\`mv --backup=numbered ${word} /root/\``;
}
