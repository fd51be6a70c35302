import type { Step } from "./gen/kkctl/v1/step_pb.ts";

/** A file that a step keeps, known here so that `kkctl render` can show it too. */
export interface DropIn {
  readonly path: string;
  readonly content: string;
}

export const MANAGED_NOTICE = "# Managed by kkctl. Change the plan, not this file.";

/** The file that a step of this kind keeps. A plan's own `files` may not name it. */
export function dropInOf({ case: name, value }: Step["kind"]): DropIn | undefined {
  if (name === "sysctl") return sysctlDropIn(value.key, value.value);
  if (name === "kernelModule") return kernelModuleDropIn(value.name);
  return undefined;
}

/** The file that sets a sysctl at boot. The last file by name wins, so this one sorts after `99-sysctl.conf`. */
export function sysctlDropIn(key: string, value: string): DropIn {
  return {
    path: `/etc/sysctl.d/zz-kkctl-${key.replaceAll("/", "%")}.conf`,
    content: `${MANAGED_NOTICE}\n${key} = ${singleSpaced(value)}\n`,
  };
}

export function kernelModuleDropIn(name: string): DropIn {
  return { path: `/etc/modules-load.d/kkctl-${name}.conf`, content: `${MANAGED_NOTICE}\n${name}\n` };
}

/** A sysctl's value with single spaces. The kernel prints tabs between its fields, and takes any white space. */
export function singleSpaced(value: string): string {
  return value.trim().split(/\s+/).join(" ");
}
