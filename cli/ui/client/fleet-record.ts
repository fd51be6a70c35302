import type { FleetMessage, NodeView, PlanView, RunView } from "../model.ts";
import type { Connection, Subscriber } from "./stream.ts";

/** The fleet, as far as its stream has told it. Nodes and runs are undefined until the coordinator has answered. */
export class FleetRecord implements Subscriber<FleetMessage> {
  nodes: Map<string, NodeView> | undefined;
  plans: readonly PlanView[] = [];
  runs: readonly RunView[] | undefined;
  runCount = 0;
  connection: Connection = { state: "connecting" };
  /** When all of this was last known to be current. */
  currentAt = 0;
  readonly #changed: () => void;
  #awaitsNodes = true;

  constructor(changed: () => void) {
    this.#changed = changed;
  }

  start(): void {
    this.#awaitsNodes = true;
  }

  receive({ nodes, gone = [], plans, runs, runCount }: FleetMessage): void {
    if (nodes && this.#awaitsNodes) [this.nodes, this.#awaitsNodes] = [new Map(), false];
    for (const node of nodes ?? []) this.nodes?.set(node.key, node);
    for (const key of gone) this.nodes?.delete(key);
    this.plans = plans ?? this.plans;
    this.runs = runs ?? this.runs;
    this.runCount = runCount ?? this.runCount;
    if (nodes || runs) this.#changed();
  }

  tell(told: Connection): void {
    // Runs and heartbeats can come long before the nodes, when one of those is slow to answer.
    const connection: Connection = told.state === "live" && this.#awaitsNodes ? { state: "connecting" } : told;
    if (connection.state === "live") this.currentAt = Date.now();
    if (connection.state !== this.connection.state || connection.reason !== this.connection.reason) this.#changed();
    this.connection = connection;
  }
}
