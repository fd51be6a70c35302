/** What the dashboard's server tells its page, as lines of JSON. Times are Unix milliseconds, and zero is never. */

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
  readonly drift: readonly { readonly summary: string; readonly diff: string }[];
  readonly images: readonly { readonly ref: string; readonly missing: boolean }[];
}

export interface RunView {
  readonly id: string;
  readonly plan: string;
  readonly revision: number;
  readonly operation: string;
  readonly operator: string;
  readonly state: string;
  readonly started: number;
  readonly ended: number;
  readonly changedNodes: number;
  readonly behind: readonly string[];
  readonly problems: readonly ProblemView[];
}

export interface TaskView {
  readonly id: string;
  readonly node: string;
  readonly phase: string;
  readonly wave: number;
  readonly state: string;
  readonly started: number;
  readonly ended: number;
  readonly failure?: ProblemView;
}

export interface StepView {
  readonly task: string;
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
  readonly runs?: readonly RunView[];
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
