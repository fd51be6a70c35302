import { formatField } from "../plan/mistakes.ts";
import { archOf } from "../shared/values/arch.ts";
import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";

/** Flags as a list of `name=value`, as a mapping, or as kubeadm's list of `{name, value}`. */
export function importFlags(component: string, flags: Field, draft: Draft): void {
  const set = (name: string, value: string | undefined, from: Field): void => {
    if (value !== undefined) setFlag(component, name.replace(/^--?/, ""), value, from, draft);
  };
  if (flags.tree?.kind === "mapping") {
    for (const entry of flags.entries())
      set(String(entry.key), entry.isTemplate ? undefined : (entry.raw() ?? ""), entry);
    return;
  }
  for (const item of flags.items()) {
    if (item.tree?.kind === "mapping") {
      set(item.get("name").text() ?? "", item.get("value").raw() ?? "", item);
    } else {
      const [, name, value = "true"] = /^([^=\s]*)(?:(?:=|\s+)(.*))?$/s.exec(item.text() ?? "") ?? [];
      if (name) set(name, value, item);
    }
  }
}

/** A plan has one value for each flag. Feature gates add up; any other value that is replaced is a difference. */
function setFlag(component: string, name: string, value: string, from: Field, draft: Draft): void {
  const place = ["kubernetes", component, "extraArgs", name];
  const earlier = draft.get(place);
  if (earlier !== undefined && name === "feature-gates") {
    const gates = `${earlier},${value}`.split(",").map((gate) => gate.trim());
    const byName = new Map(gates.filter((gate) => gate !== "").map((gate) => [gate.split("=")[0], gate]));
    draft.set(place, [...byName.values()].join(), from);
    return;
  }
  if (earlier !== undefined && earlier !== value) {
    const line = draft.origins[formatField(["spec", ...place])]?.line;
    draft.differs(from, `replaces the value on line ${line}, as a plan has one --${name} for all nodes`);
  }
  draft.set(place, value, from);
}

/** Sets the version and the distribution, and says whether that is k3s. */
export function importVersion(text: string, from: Field, type: Field | undefined, draft: Draft): boolean {
  const [, version = text, suffix] = /^(v?[\d.]+)-(k3s|k8e|kubernetes)$/i.exec(text) ?? [];
  const named = type?.text();
  const distribution = (suffix ?? named ?? (/\+k3s/.test(text) ? "k3s" : "kubernetes")).toLowerCase();
  draft.set("kubernetes.version", version, from);
  if (distribution === "k3s") draft.choose("kubernetes.distribution", "k3s", suffix || !type ? from : type);
  else if (!["kubernetes", "k8s"].includes(distribution)) {
    draft.differs(
      suffix || !type ? from : type,
      `asks for ${distribution}; kkctl installs kubeadm's Kubernetes instead`,
    );
  }
  return distribution === "k3s";
}

/** NaN if the version is missing or wrong. */
export function minorOf(draft: Draft): number {
  return Number(/^v?\d+\.(\d+)/i.exec(String(draft.get("kubernetes.version")))?.[1]);
}

export function importRuntime(field: Field, draft: Draft): void {
  const runtime = field.text()?.toLowerCase();
  if (runtime && runtime !== "containerd") draft.differs(field, `asks for ${runtime}; kkctl runs containerd instead`);
}

export function importArchitectures(list: Field, draft: Draft): void {
  for (const item of list.items()) {
    const arch = archOf(item.text()?.replace(/^linux\/|\/v8$/g, "") ?? "");
    if (arch) draft.add("bundle.architectures", arch, item);
    else draft.note(item, "is left out; kkctl runs on amd64 and arm64");
  }
}

export function importEndpoint(host: string, port: number, from: Field, draft: Draft): void {
  draft.set("kubernetes.endpoint", `${/^[\da-f:]*:[\da-f:]*:/i.test(host) ? `[${host}]` : host}:${port}`, from);
}

/** The name that every format gives the API server unless told otherwise. Certificates of running clusters have it. */
export const KUBEKEY_ENDPOINT = "lb.kubesphere.local";
