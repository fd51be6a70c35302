import type { Source } from "../shared/gen/kkctl/v1/common_pb.ts";
import type { RegistryModel } from "../shared/registry/model.ts";
import type { FieldPath } from "./mistakes.ts";
import type { Spec } from "./schema/document.ts";

/** A plan that has passed every check that needs no node. The compiler binds it to its variants, which gives a `Plan`. */
export interface ValidPlan {
  readonly name: string;
  readonly spec: Spec;
  /** Its registries, mirrors and logins as one model. It throws if one of their secrets was not read. */
  registryModel(): RegistryModel;
  /** Where a field under `spec` was written, or else its nearest parent: `locate("nodes", 1, "address")`. */
  locate(...path: FieldPath): Source;
}
