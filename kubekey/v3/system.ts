import { importTimezone } from "../cluster-settings.ts";
import type { Draft } from "../draft.ts";
import type { Field } from "../field.ts";
import type { Host } from "../hosts.ts";

const FAMILIES = { debs: ["debian", "ubuntu"], rpms: ["rhel", "fedora", "centos", "suse"] };
const PHASES = { preInstall: "before", postClusterInstall: "after", postInstall: "after" };
const MARKS = "/var/lib/kkctl/scripts";

export function importSystem(spec: Field, groups: ReadonlyMap<string, readonly Host[]>, draft: Draft): void {
  const system = spec.get("system");
  for (const [key, os] of Object.entries(FAMILIES)) {
    for (const item of system.get(key).items()) draft.add("packages", { name: item.text(), select: { os } }, item);
  }
  importTimezone(system.get("timezone"), draft);
  for (const [phase, hooks] of Object.entries(PHASES)) {
    for (const [index, script] of system.get(phase).items().entries()) {
      const hook = hookOf(script, `${phase}-${index + 1}`, groups, draft);
      if (hook) draft.add(["hooks", hooks], hook, script);
    }
  }
  const hostsFile = spec.get("dns.nodeEtcHosts");
  const entries = hostsFile.text();
  if (entries) draft.add("files", { path: "/etc/hosts", block: true, content: `${entries}\n` }, hostsFile);
}

/**
 * Turns a script into a hook. KubeKey ran it only at installation, so a marker file keeps the hook from running again.
 */
function hookOf(
  script: Field,
  id: string,
  groups: ReadonlyMap<string, readonly Host[]>,
  draft: Draft,
): object | undefined {
  if (script.get("materials").given) {
    draft.differs(script, "needs its materials, so it is left out; add them as `files`, and the script as a hook");
    return undefined;
  }
  const role = script.get("role").text();
  const members = role === undefined ? undefined : groups.get(role);
  if (role !== undefined && !members?.length) {
    draft.differs(script, `is for ${role}, which no node of the plan is, so it is left out`);
    return undefined;
  }
  const [title, bash] = [script.get("name").text(), script.get("bash").raw()];
  if (bash === undefined) return undefined;
  const mark = `${MARKS}/${id}`;
  return {
    name: title ? `${id} ${title.replace(/[^\w .-]+/g, "-")}` : id,
    run: ["/bin/sh", "-c", `/bin/bash -c "$0" && mkdir -p ${MARKS} && touch ${mark}`, bash],
    unless: ["test", "-e", mark],
    timeout: "30m",
    select: members && { nodes: members.map(({ name }) => name.toLowerCase()) },
  };
}
