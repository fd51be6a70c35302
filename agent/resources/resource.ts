import type { Readable } from "node:stream";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { KkError, type ProblemInit } from "../../shared/errors.ts";
import type { Blob, PackageChange, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { FileWriter, ReadContext, ReadHost, WriteContext } from "../host/host.ts";
import type { Ledger } from "../state/ledger.ts";
import type { SavedFile } from "../state/records.ts";

/** What a step would change. */
export interface Difference {
  /** One line with no content in it, such as `create /etc/motd`. */
  readonly summary: string;
  /** A unified diff, left out for sensitive or binary content. */
  readonly diff?: string;
  /** Units that applying it restarts, besides those that the step names. */
  readonly restarts?: readonly string[];
  readonly irreversible?: boolean;
  readonly packages?: PackageChange[];
}

/** What a resource gets to observe with. */
export interface ObserveContext<Spec, State> extends ReadContext {
  /** What the ledger has: the spec that was last applied, and the state from before the first time. */
  readonly owned?: {
    readonly spec: Spec;
    readonly original: State;
    /** What was last given to `remember`. */
    readonly memo?: unknown;
  };
}

/** What a resource or an action gets to make a change with. */
export interface ActContext extends WriteContext {
  /** A writer that keeps what it replaces, so that a revert or `unmanage` restores it to the byte. */
  readonly files: FileWriter;
  /** Puts back what this resource first replaced, at every path that it has written but these. */
  restoreExcept(paths: readonly string[]): Promise<void>;
  /** Keeps a JSON value in the ledger, for later observations. */
  remember(memo: unknown): void;
  /** Outputs of earlier steps, and of the tasks that this one waited for. */
  readonly inputs: Readonly<Record<string, string>>;
  output(name: string, value: string): void;
  log(line: string): void;
  /** Tells the operator of something that fails nothing. */
  warn(warning: ProblemInit): void;
  openBlob(blob: Blob): Readable;
  /** Asks for a restart. The request is journalled, so it outlives a crash. Make it before the write. */
  requestRestart(unit: string): Promise<void>;
  /** Carries out the pending restart of a unit, if it has one, after reloading systemd if unit files changed. */
  restartIfRequested(unit: string): Promise<void>;
}

/**
 * Something on a node that the plan keeps in a state. `State` is journalled, so it must survive JSON.
 * `observe` must also work before the steps ahead of it have run, for a diff of a fresh host.
 */
export interface Resource<Spec, State> {
  /** Whether it works on an agent that is confined to a folder. */
  readonly filesOnly?: boolean;
  /** Whether several of its kind that follow each other in a task may be converged at once. */
  readonly sideBySide?: boolean;
  observe(spec: Spec, context: ObserveContext<Spec, State>): Promise<State>;
  /** Gives the difference, or undefined if the state is as specified. It may throw for a spec that is sure to fail. */
  compare(spec: Spec, state: State): Difference | undefined;
  /** Gives the state without the plan's secrets, since the first state stays in the ledger for good. */
  withoutSecrets?(state: State): State;
  /** Gives what to show beside the difference: why `apply` is sure to fail, and as warnings, what is not known. */
  problems?(state: State): Problem[];
  /** Gives a diff that is too costly for `compare`. It is asked for only when someone will read it. */
  diff?(spec: Spec, context: ObserveContext<Spec, State>): Promise<string | undefined>;
  apply(spec: Spec, state: State, context: ActContext & ObserveContext<Spec, State>): Promise<void>;
  /** Proves the effect, beyond the second observe and compare that always follow `apply`. */
  verify?(spec: Spec, context: ActContext): Promise<void>;
  /** Whether `verify` runs even if nothing differed, because earlier steps can change what it proves. */
  readonly alwaysVerified?: boolean;
  /** Undoes what is not a file. What was written through `files` has been restored by then. */
  revert?(spec: Spec, before: State, context: ActContext): Promise<void>;
  /**
   * Runs when the resource leaves the plan. Without it, the engine restores the files that the resource first replaced,
   * and then calls `revert` with the original state.
   */
  unmanage?(
    spec: Spec,
    original: State,
    context: ActContext & ObserveContext<Spec, State> & { readonly purge: boolean },
  ): Promise<void>;
  /** Gives the diff of `unmanage`. */
  unmanageDiff?(spec: Spec, original: State, context: ReadContext): Promise<string | undefined>;

  /** Names the one file that the resource stands for, or that it has a part of. */
  file?(spec: Spec): PlannedFile;
  /** Names the unit that the resource starts and stops. A restart that the unit is owed comes just before the step. */
  unit?(spec: Spec): ManagedUnit;
  /** Whether `observe` asks systemd what a unit file says, so that a reload which is due must come first. */
  readonly readsUnitFiles?: boolean;
  /** Says what must be up for as long as the ledger has the resource, for the node's status. */
  health?(spec: Spec): { readonly units?: readonly string[]; readonly cri?: boolean };
  /** Whether a later step or a hook could undo it, so that the task ends with a second look at it. */
  isEasilyUndone?(spec: Spec): boolean;
  /** Throws if a task's steps, of whatever kinds, would do harm that nothing can put right. */
  refuseSteps?(steps: readonly Step[], node: NodeView): Promise<void>;
  /** Throws if a revert would do such harm by putting these files back. The oldest comes first. */
  refuseRevert?(saved: readonly SavedFile[], node: NodeView): Promise<void>;
}

/** Something done once, such as a hook or `kubeadm join`. It has a guard, no revert and no ledger entry. */
export interface Action<Spec> {
  readonly filesOnly?: boolean;
  /** Whether it changes nothing, so that running it is not reported as a change. */
  readonly readOnly?: boolean;
  /** Whether a cancel may end it half way. */
  readonly interruptible?: boolean;
  /** Whether it waits for the agent to be stopped, so that its guard passes it in the next process. */
  readonly outlivesAgent?: boolean;
  /** Says what it would do, or gives undefined if there is nothing to do. */
  guard(spec: Spec, context: ReadContext): Promise<Difference | undefined>;
  run(spec: Spec, context: ActContext): Promise<void>;

  /** Whether nothing on the node shows that it has run, so that the node's debt must record that. */
  readonly leavesNoTrace?: boolean;
  /** Lists the secrets that its programs could print. */
  secrets?(spec: Spec): readonly string[];
  /** Makes the action a check of the task's restarts, all of which then come before it. */
  restartWatch?(spec: Spec): RestartWatch;
}

/** Gives a field or input that protobuf lets a step leave out, and throws if the step came without it. */
export function required<Value>(value: Value | undefined, what: string): Value {
  if (value) return value;
  throw new KkError({
    code: "usage",
    message: `the step came without ${what}`,
    remedy: "Run it through `kkctl apply`.",
  });
}

/** The node with the agent's records of it, for a check that must see more than one step. */
export interface NodeView {
  readonly host: ReadHost;
  readonly blobs: Pick<BlobStore, "read">;
  readonly ledger: Pick<Ledger, "get" | "entries">;
}

/** A file that a step writes. */
export interface PlannedFile {
  readonly path: string;
  /** The marker of the step's block, if the rest of the file belongs to others. */
  readonly marker?: string;
  readonly sensitive?: boolean;
  /** The digest of the content, if that travels as a blob. */
  readonly blob?: string;
}

/** A systemd unit that a step looks after. */
export interface ManagedUnit {
  readonly name: string;
  /** Whether the step stops it, which makes a restart pointless. */
  readonly stopped: boolean;
  readonly timeoutMs?: number;
}

/** The units whose restart stays owed until they have stayed up, and the way to wait for that. */
export interface RestartWatch {
  readonly units: readonly string[];
  /** Throws unless the unit settles. Without `mustRun`, a unit that has stopped cleanly passes too. */
  awaitUnit(unit: string, mustRun: boolean, context: ReadContext): Promise<void>;
}
