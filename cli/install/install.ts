import { randomUUID } from "node:crypto";
import { KkError } from "../../shared/errors.ts";
import { counted, type Meter } from "../../supply/progress.ts";
import { type HostProbe, runInstaller } from "./probe.ts";
import type { Release } from "./release.ts";
import type { RootShell } from "./shell.ts";

export interface AgentInstallation {
  /** The node's name. */
  readonly name: string;
  readonly meter: Meter;
  readonly probe: HostProbe;
  /** The release to copy. A host that has the kk-agent package needs none. */
  readonly release?: Release;
  readonly port: number;
  readonly takeOver: boolean;
  /** Has the coordinator sign a request, and gives the node's certificate and then the CA's. */
  sign(csrPem: string): Promise<string>;
}

const RECEIVE = 'umask 022 && mkdir -p "$1" && gzip -d >"$1/$2"';

/** Puts the agent on a host, enrols it and starts it. */
export async function installAgent(shell: RootShell, installation: AgentInstallation): Promise<void> {
  const { name, meter, probe, release, port } = installation;
  if (release) await placeRelease(shell, release, installation);
  else await runInstaller(shell, "enable the packaged agent", "adopt", String(port));
  const agent = release ? `${probe.folder}/bin/kk-agent` : "/usr/bin/kk-agent";
  const csrPem = await shell("make the agent's key", [agent, "request"]);
  const request = /-----BEGIN CERTIFICATE REQUEST-----[^-]+-----END CERTIFICATE REQUEST-----/.exec(csrPem)?.[0];
  const enrol = [agent, "enrol", ...(installation.takeOver ? ["--take-over"] : [])];
  await shell("enrol the agent", enrol, await installation.sign(request ?? csrPem));
  const restart = ["systemctl", "restart", "kk-agent.service"];
  await meter.track(`${name}: starting the agent`, 0, () => shell("start the agent", restart));
}

/** Finds out why an agent that was just started does not answer. */
export async function diagnoseAgent(shell: RootShell, port: number, cause: string): Promise<KkError> {
  const show = ["systemctl", "show", "--property=SubState,NRestarts", "kk-agent.service"];
  const state = await shell("look at the agent", show);
  if (/SubState=running/.test(state) && !/NRestarts=[1-9]/.test(state)) {
    const firewalld = `firewall-cmd --add-port=${port}/tcp && firewall-cmd --permanent --add-port=${port}/tcp`;
    const remedy =
      `Open TCP port ${port} to the coordinator, in the host's firewall and any between, or set ssh.jump. ` +
      `With firewalld, run \`${firewalld}\`. With ufw, run \`ufw allow ${port}/tcp\`.`;
    return new KkError({ code: "unreachable", message: `the agent runs, but cannot be reached: ${cause}`, remedy });
  }
  const journal = ["journalctl", "--unit=kk-agent.service", "--lines=8", "--output=cat", "--no-pager"];
  const message = `the agent does not stay up:\n${(await shell("read the agent's log", journal)).trim()}`;
  return new KkError({ code: "unhealthy", message, remedy: "Mend what it reports, and apply again." });
}

async function placeRelease(shell: RootShell, release: Release, installation: AgentInstallation): Promise<void> {
  const { name: node, meter, probe, port } = installation;
  const install = (folder: string): Promise<string> =>
    shell("install the agent", ["sh", `${folder}/install-agent.sh`, "install", String(port), probe.folder]);
  if (probe.releases.includes(release.id)) {
    const intact = await install(`${probe.folder}/releases/${release.id}`).catch(() => undefined);
    if (intact !== undefined) return;
  }
  // The folder is under releases/, so that the next installation deletes it if this one is cut off.
  const folder = `${probe.folder}/releases/incoming-${randomUUID()}`;
  try {
    for (const { name, compressed } of release.files) {
      const parts = await compressed();
      const size = parts.reduce((sum, { length }) => sum + length, 0);
      await meter.track(`${node}: copying ${name}`, size, (onBytes) =>
        shell(`copy ${name} to ${probe.folder}`, ["sh", "-c", RECEIVE, "sh", folder, name], counted(parts, onBytes)),
      );
    }
    await install(folder);
  } catch (caught) {
    await shell("clean up", ["rm", "-rf", folder]).catch(() => {});
    throw explainRuntimeFailure(caught, probe);
  }
}

/**
 * Adds a remedy if the agent's Node.js does not start. Only the output of deploy/install-agent.sh tells that case: it
 * prints this sentence after the words of the loader, the shell or Node.js.
 */
function explainRuntimeFailure(caught: unknown, probe: HostProbe): unknown {
  if (!(caught instanceof KkError && caught.message.includes("the agent does not start on this host"))) return caught;
  return new KkError({
    code: "host-unsupported",
    message: caught.message,
    remedy: runtimeRemedy(caught.message, probe),
  });
}

function runtimeRemedy(output: string, { arch, folder }: HostProbe): string {
  if (output.includes("SELinux denies it execmem")) {
    return "Node.js compiles code as it runs. Allow that with `setsebool -P allow_execmem on` under Debian's policy, or `setsebool -P deny_execmem off` under Red Hat's.";
  }
  if (/Permission denied|Operation not permitted/.test(output)) {
    return `Let programs run from ${folder}: mount it without noexec, and if fapolicyd runs, allow that folder. Or set agent.folder.`;
  }
  const library = /shared libraries: (\S+):/.exec(output)?.[1];
  const another = `a build of Node.js 20.19 or later that runs on this host in agent.runtime.${arch}.`;
  if (!library) return `Name ${another}`;
  const packages = library === "libatomic.so.1" ? " (libatomic1 with apt, libatomic with dnf)" : "";
  return `Install the package that has ${library} on the host${packages}, or name ${another}`;
}
