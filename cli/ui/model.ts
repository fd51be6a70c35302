/** What the dashboard's server tells its page, as lines of JSON. Times are Unix milliseconds, and zero is never. */

/** A stream with no news sends an empty message this often, so that the page can tell calm from a stall. */
export const HEARTBEAT_MS = 2_000;

/** The gravest first. A node that only waits for its turn comes after the unfinished one that holds it up. */
export const GRAVITY = ["unreachable", "unhealthy", "unfinished", "drifted", "behind"];

export interface ProblemView {
  readonly code: string;
  readonly message: string;
  readonly remedy: string;
  readonly nodes: readonly string[];
  readonly step: string;
  /** In the plan. */
  readonly place: string;
  readonly warning: boolean;
}

export interface ChangeView {
  readonly step: string;
  /** With its marks, such as what it restarts. */
  readonly summary: string;
  readonly diff: string;
}

export interface NodeView {
  /** `PLAN/NAME`. */
  readonly key: string;
  readonly plan: string;
  readonly name: string;
  readonly address: string;
  readonly roles: readonly string[];
  readonly labels: Readonly<Record<string, string>>;
  /** The gravest first. */
  readonly states: readonly string[];
  readonly facts: readonly (readonly [name: string, value: string])[];
  readonly lastSeen: number;
  readonly health: readonly ProblemView[];
  /** The work that it owes, and the run that began it. */
  readonly debt?: { readonly message: string; readonly remedy: string; readonly run: string };
  readonly drift: readonly ChangeView[];
  /** Why `drift` may not be how the node is now. Empty if it is. */
  readonly driftCaveat: string;
  /** Absent if the node has never been seen. */
  readonly images?: readonly { readonly ref: string; readonly missing: boolean }[];
}

export interface PlanView {
  readonly name: string;
  readonly notices: readonly string[];
  readonly activeRun?: string;
  readonly hasProblems: boolean;
}

export interface RunView {
  readonly id: string;
  readonly plan: string;
  readonly subject: string;
  readonly operator: string;
  /** As in `kkctl runs list`, so it can be `partly-failed`. */
  readonly state: string;
  readonly verdict: string;
  /** What it did to the nodes. Empty until it has ended. */
  readonly effect: string;
  readonly started: number;
  readonly ended: number;
  readonly behind: readonly string[];
  readonly followedBy: string;
  readonly problems: readonly ProblemView[];
}

export interface TaskView {
  readonly id: string;
  readonly node: string;
  readonly phase: string;
  readonly wave: number;
  /** As in `kkctl runs show`, so it can be `unknown`. */
  readonly state: string;
  readonly started: number;
  readonly ended: number;
  readonly changes: readonly ChangeView[];
  readonly failure?: ProblemView;
}

export interface StepView {
  readonly task: string;
  /** Empty for a remark of the coordinator's, such as that the agent does not answer. */
  readonly id: string;
  readonly summary: string;
  readonly started: number;
}

export interface LogView {
  readonly time: string;
  readonly node: string | null;
  readonly kind: string;
  readonly text: string;
}

/** The first message with `nodes` has them all. */
export interface FleetMessage {
  readonly nodes?: readonly NodeView[];
  readonly gone?: readonly string[];
  readonly plans?: readonly PlanView[];
  /** The newest, out of `runCount`. */
  readonly runs?: readonly RunView[];
  readonly runCount?: number;
}

export interface RunMessage {
  readonly run?: RunView;
  readonly task?: TaskView;
  readonly step?: StepView;
  readonly log?: LogView;
}

/** The last line of a stream. `final` says that trying again will not help. */
export interface Ending {
  readonly end: { readonly final: boolean; readonly error?: string };
}
