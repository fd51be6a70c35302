import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { Action, Resource } from "./resource.ts";

type Kind = Exclude<Step["kind"], { case: undefined | "release" | "revert" }>;
type Table = { readonly [K in Kind as K["case"]]?: Resource<K["value"], unknown> | Action<K["value"]> };

/** What handles each kind of step. Import heavy packages with `await import()`, where they are used. */
export const handlers: Table = {
  // Files
  // Host settings
  // Container runtime
  // Kubernetes
};
