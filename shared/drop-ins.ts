/** A file that a step keeps, known here so that `kkctl render` can show it too. */
export interface DropIn {
  readonly path: string;
  readonly content: string;
}

export const MANAGED_NOTICE = "# Managed by kkctl. Change the plan, not this file.";

/** Files are read in the order of their names and the last wins, so this sorts after `99-sysctl.conf`. */
export function sysctlDropIn(key: string, value: string): DropIn {
  return {
    path: `/etc/sysctl.d/zz-kkctl-${key.replaceAll("/", "%")}.conf`,
    content: `${MANAGED_NOTICE}\n${key} = ${singleSpaced(value)}\n`,
  };
}

export function kernelModuleDropIn(name: string): DropIn {
  return { path: `/etc/modules-load.d/kkctl-${name}.conf`, content: `${MANAGED_NOTICE}\n${name}\n` };
}

/** The kernel prints tabs between a setting's fields, and takes any white space. */
export function singleSpaced(value: string): string {
  return value.trim().split(/\s+/).join(" ");
}
