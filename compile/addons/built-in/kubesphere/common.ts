import type { KubeSphereSpec } from "../../../../plan/schema/built-in-addons.ts";
import type { Text } from "../../../../plan/schema/fields.ts";
import { formatVersion } from "../../../../shared/values/version.ts";
import type { PlannedAddon } from "../../../core/addon.ts";

export const NAMESPACE = "kubesphere-system";

/** What both versions' add-ons have alike. They come last, as one of `addons` may bring the storage that they need. */
export function commonFields({
  timeout,
  version: planned,
}: KubeSphereSpec): Pick<PlannedAddon, "namespace" | "field" | "timeout" | "isLast" | "version"> {
  const version = { planned: formatVersion(planned), deployment: "ks-apiserver" };
  return { namespace: NAMESPACE, field: ["kubesphere"], timeout, isLast: true, version };
}

/** A secret's value, or a stand-in where only images are listed, for which no secret is read. */
export function secretOf(given: Text | undefined): string | undefined {
  return typeof given === "object" ? "unread" : given;
}
