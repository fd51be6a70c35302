import { COMPONENTS, KUBELET_UNIT, manifestOf } from "../../../shared/kubeadm.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { unitProperties } from "../systemd.ts";
import { type Flags, parseFlags, parseYaml } from "./formats.ts";

const DIFF_TIMEOUT_MS = 60_000;

/** A kubelet that another installer set up. */
export interface FoundKubelet {
  /** Its program, after links. */
  readonly path?: string;
  /** Absent if it is not running. */
  readonly flags?: Flags;
  readonly config: { readonly featureGates?: Readonly<Record<string, boolean>> };
}

export async function foundKubelet({ host, signal }: ReadContext): Promise<FoundKubelet> {
  const pid = Number((await unitProperties(KUBELET_UNIT, ["MainPID"], host, signal))("MainPID"));
  const line = pid > 0 && (await host.readText(`/proc/${pid}/cmdline`));
  const argv = line ? line.split("\0") : undefined;
  const flags = argv && parseFlags(argv);
  const program = argv?.[0]?.startsWith("/") ? argv[0] : await host.which("kubelet");
  const [config] = await parseYaml<FoundKubelet["config"]>(
    (flags?.config && (await host.readText(flags.config))) || "{}",
  );
  return { path: program && (await host.realPath(program)), flags, config: config ?? {} };
}

/** The flags in each static pod's manifest. */
export async function componentFlags(host: ReadHost): Promise<Record<string, { flags: Flags }>> {
  type Manifest = { spec?: { containers?: { command?: string[]; args?: string[] }[] } } | null;
  const found: Record<string, { flags: Flags }> = {};
  for (const component of COMPONENTS) {
    const [manifest] = await parseYaml<Manifest>((await host.readText(manifestOf(component))) ?? "");
    const [container] = manifest?.spec?.containers ?? [];
    if (container) found[component] = { flags: parseFlags([container.command ?? [], container.args ?? []].flat()) };
  }
  return found;
}

/**
 * The lines by which the control plane's manifests differ from those that kubeadm makes of the cluster's configuration.
 * An upgrade makes them anew, and would undo these edits.
 */
export async function manifestEdits(version: string, { host, signal }: ReadContext): Promise<string[]> {
  const { stdout } = await host.run(["kubeadm", "upgrade", "diff", version], { signal, timeoutMs: DIFF_TIMEOUT_MS });
  const marked = (mark: string): string[] =>
    stdout
      .split("\n")
      .filter((line) => line.startsWith(mark) && !line.startsWith(mark.repeat(3)))
      .map((line) => line.slice(1).trim())
      // An upgrade sets the image anyway.
      .filter((line) => !/^(#|$|image:)/.test(line));
  const [lost, gained] = [marked("-"), marked("+")];
  const shown = (line: string): string => line.replace(/^- /, "");
  return [
    ...lost.filter((line) => !gained.includes(line)).map((line) => `- ${shown(line)}`),
    // kubeadm mounts each folder of CAs that the host has gained since, which is no edit.
    ...gained.filter((line) => line.startsWith("- --") && !lost.includes(line)).map((line) => `+ ${shown(line)}`),
  ];
}
