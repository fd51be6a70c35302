import { create } from "@bufbuild/protobuf";
import { CONTAINERD_UNIT } from "../../../shared/containerd/names.ts";
import { type ContainerdFacts, ContainerdFactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Host } from "../../host/host.ts";
import { parseUnit, type Unit } from "./unit.ts";
import { showUnitIfChanged } from "./unit-memo.ts";

export interface Installed {
  readonly binary: string;
  readonly version: string;
}

export async function containerdFacts(
  host: Host,
  shownUnits: Map<string, string>,
): Promise<ContainerdFacts | undefined> {
  if (host.confined) return undefined;
  const shown = await showUnitIfChanged(host);
  if (shown !== "") shownUnits.set(CONTAINERD_UNIT, shown);
  const unit = parseUnit(shown);
  const installed = await installedContainerd(host, unit);
  if (!installed) return undefined;
  const runcVersion = await versionOf(host, await host.which("runc"));
  return create(ContainerdFactsSchema, { ...installed, runcVersion, killMode: unit.killMode });
}

/** The containerd that the unit runs, which need not be the first on PATH. */
export async function installedContainerd(host: Host, unit: Unit): Promise<Installed | undefined> {
  const binary = unit.program?.endsWith("/containerd") ? unit.program : await host.which("containerd");
  const version = await versionOf(host, binary);
  return binary && version ? { binary, version } : undefined;
}

/** The numbers alone: distributions add suffixes of their own, such as `~ds1`. */
export async function versionOf(host: Host, program: string | undefined): Promise<string | undefined> {
  if (!program) return undefined;
  return /\sv?(\d+\.\d+\.\d+)/.exec(await host.versionText(program))?.[1];
}
