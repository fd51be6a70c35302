import type { Source } from "../shared/gen/kkctl/v1/common_pb.ts";
import type { Spec } from "./schema/document.ts";

export type FieldPath = readonly (string | number)[];

/** A plan that has passed every check that needs no node. */
export interface Plan {
  readonly name: string;
  readonly spec: Spec;
  /** Set once the nodes have shown that the cluster is one that kkctl did not make. */
  readonly adopted?: { readonly apiPort: number; readonly hasPodNetwork: boolean; readonly kubeProxyImage?: string };
  /** Where a field under `spec` was written, or else its nearest parent: `locate("nodes", 1, "address")`. */
  locate(...path: FieldPath): Source;
}
