import { create } from "@bufbuild/protobuf";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import type { Blob, Membership } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type PlannedTask, PlannedTaskSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";

export interface TaskOptions {
  readonly after?: string[];
  /** Tasks of earlier waves that it does without if they do not succeed. */
  readonly optionalAfter?: string[];
  readonly blobs?: Blob[];
  readonly membership?: Membership;
  /** The task starts the node on a revision that a later task completes. */
  readonly towardRevision?: number;
  /** Its failure counts against the budget instead of stopping the run. */
  readonly budgeted?: boolean;
  readonly revertible?: boolean;
  /** For how long the task takes its node down on purpose, at most. */
  readonly downtimeSeconds?: number;
  /** The nodes that its changes and failures count for, if not its own. */
  readonly onBehalfOf?: string[];
}

/** Collects tasks, wave by wave. */
export class GraphBuilder {
  readonly tasks: PlannedTask[] = [];
  private readonly ids = new Set<string>();
  private wave = 0;

  /** Starts a new wave, whose tasks wait for all those before. */
  nextWave(): void {
    if (this.tasks.at(-1)?.wave === this.wave) this.wave++;
  }

  /** Adds a task, and returns its id as a list for `after`. With no steps and no membership, it adds none. */
  add(node: PlanNode, phase: string, steps: readonly Step[], { budgeted, ...options }: TaskOptions = {}): string[] {
    if (steps.length === 0 && !options.membership) return [];
    let id = `${phase}/${node.name}`;
    for (let repeat = 2; this.ids.has(id); repeat++) id = `${phase}/${node.name}/${repeat}`;
    this.ids.add(id);
    const task = { id, node: node.name, phase, wave: this.wave, steps: [...steps], critical: !budgeted, ...options };
    this.tasks.push(create(PlannedTaskSchema, task));
    return [id];
  }
}
