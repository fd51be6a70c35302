import { readFile } from "node:fs/promises";
import type { Plan } from "../../compile/core/plan.ts";
import { setsClockOf } from "../../plan/model/time.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { KkError } from "../../shared/errors.ts";
import { packageFile } from "../../shared/product.ts";
import { type Arch, archOf } from "../../shared/values/arch.ts";
import type { RootShell } from "./shell.ts";

/** The facts of a host that decide whether an agent can go there, and which. */
export interface HostProbe {
  readonly arch: Arch;
  /** The version of glibc, such as `2.36`, or empty if the host has another C library. */
  readonly glibc: string;
  /** An id that is the same for two addresses of one machine, and differs between two clones of one image. */
  readonly machine: string;
  /** Set if the host has the kk-agent package, and so needs no agent from kkctl. */
  readonly packaged?: true;
  readonly releases: readonly string[];
  /** The run whose task the agent there is executing now, or empty. */
  readonly liveRun: string;
  /** The certificate of the agent that is there already, as DER. */
  readonly certificate?: Buffer;
  /** The port on which that agent listens now. */
  readonly listensOn?: number;
  /** Where the agent goes: the plan's folder, else the one that it is in, else /opt/kkctl. */
  readonly folder: string;
  /** Why no agent can be installed there, if none can. */
  readonly obstacle?: KkError;
  /** How far the clock is out, in words, if that is too far for certificates and the plan is to set it. */
  readonly wrongClock?: string;
}

/**
 * The largest clock difference. It is well inside what certificates allow for, and beyond what a slow login explains.
 */
const MOST_SKEW_MS = 10 * 60_000;
const OTHER_FOLDER = "/usr/local/lib/kkctl";

/** Runs deploy/install-agent.sh on the host and gives its output. `doing` completes "cannot …" if it fails. */
export async function runInstaller(
  shell: RootShell,
  doing: string,
  verb: "survey" | "adopt" | "uninstall",
  ...args: string[]
): Promise<string> {
  return shell(doing, ["sh", "-s", verb, ...args], [await readFile(packageFile("deploy/install-agent.sh"))]);
}

export async function probeHost(shell: RootShell, plan: Plan, node: PlanNode): Promise<HostProbe> {
  const output = await runInstaller(shell, "look at the host", "survey", plan.spec.agent.folder ?? "");
  const probe = parseProbe(output, node);
  const wrongClock = skewIn(output);
  if (wrongClock) await refuseToSetClock(shell, wrongClock, setsClockOf(plan.spec, node));
  return { ...probe, wrongClock, obstacle: probe.packaged ? undefined : obstacleIn(output, plan) };
}

/** Brings a host's clock near enough for TLS. The plan's time servers take over from there. */
export async function setClock(shell: RootShell): Promise<void> {
  await shell("set the clock", ["date", `--set=@${Math.round(Date.now() / 1000)}`]);
}

function skewIn(output: string): string | undefined {
  const skew = Number(valueIn(output, "clock")) * 1000 - Date.now();
  if (Math.abs(skew) <= MOST_SKEW_MS) return undefined;
  return `${Math.round(Math.abs(skew) / 60_000)} minutes ${skew < 0 ? "behind" : "ahead of"} this machine's`;
}

/** Throws unless the plan has the clock set, and the host's is the likelier of the two to be wrong. */
async function refuseToSetClock(shell: RootShell, how: string, isPlanned: boolean): Promise<void> {
  const message = `the host's clock is ${how}, so it gets no certificate`;
  if (!isPlanned) {
    throw unsupported(message, "Set the clock that is wrong, or name a time server for the host in `time.servers`.");
  }
  const status = await shell("ask about the clock", ["timedatectl", "show", "--property=NTPSynchronized"]);
  if (valueIn(status, "NTPSynchronized") !== "yes") return;
  throw unsupported(message, "The host follows a time server, so check this machine's clock, and then that server's.");
}

export function certificateIn(output: string): Buffer | undefined {
  const encoded = valueIn(output, "certificate");
  return encoded ? Buffer.from(encoded, "base64") : undefined;
}

function obstacleIn(output: string, plan: Plan): KkError | undefined {
  const [folder, swappable] = [valueIn(output, "folder"), valueIn(output, "swappable")];
  const [, mountPoint, options = ""] = /^(.*?) +(\S+)$/.exec(valueIn(output, "mount")) ?? [];
  const option = options.split(",").find((one) => one === "noexec" || one === "ro");
  const obstacle = (why: string, mend: string): KkError => {
    const other = folder === OTHER_FOLDER ? "/usr/lib/kkctl" : OTHER_FOLDER;
    const remedy = `Choose another folder in the plan, as with \`agent.folder: ${other}\`, or ${mend}.`;
    const message = `the agent cannot be installed in ${folder}, as ${why}`;
    return new KkError({ code: "host-unsupported", message, remedy, source: plan.locate("agent", "folder") });
  };
  if (option) return obstacle(`${mountPoint} is mounted ${option}`, `mount it without ${option}`);
  if (!swappable || plan.spec.agent.folder === undefined) return undefined;
  return obstacle(`users other than root can change ${swappable}, and so become root`, "make that one root's alone");
}

function parseProbe(output: string, node: Pick<PlanNode, "arch">): HostProbe {
  const value = (name: string): string => valueIn(output, name);
  if (value("system") !== "Linux" || value("systemd") !== "yes") {
    throw unsupported("the host does not run Linux with systemd", "Use one that does.");
  }
  const arch = archOf(value("arch"));
  if (!arch) throw unsupported(`the host's processor is ${value("arch")}`, "Use an amd64 or arm64 host.");
  if (node.arch && node.arch !== arch) {
    throw unsupported(`the plan says ${node.arch}, but the host is ${arch}`, "Correct `arch`, or leave it out.");
  }
  return {
    arch,
    glibc: value("glibc"),
    machine: value("machine"),
    packaged: value("packaged") === "yes" || undefined,
    releases: value("releases").split(" "),
    liveRun: value("run"),
    certificate: certificateIn(output),
    listensOn: Number(value("listening")) || undefined,
    folder: value("folder"),
  };
}

function valueIn(output: string, name: string): string {
  return new RegExp(`^${name}=(.*)$`, "m").exec(output)?.[1]?.trim() ?? "";
}

function unsupported(message: string, remedy: string): KkError {
  return new KkError({ code: "host-unsupported", message, remedy });
}
